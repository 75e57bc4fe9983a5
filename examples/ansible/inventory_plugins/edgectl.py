"""Lists the bots of an edgectl fleet as Ansible's hosts."""

DOCUMENTATION = """
name: edgectl
short_description: The bots of an edgectl fleet
description:
  - Reads a file whose name ends in C(edgectl.yml) or C(edgectl.yaml).
  - Each bot is a host in the group C(edgectl), in C(status_online) or C(status_offline), and in a group C(KEY_VALUE) for each label.
extends_documentation_fragment:
  - constructed
options:
  plugin:
    description: Marks the file as this plugin's.
    required: true
    choices: [edgectl]
  target:
    description: Only the bots of this target, such as C(region=eu,tier!=dev).
    type: str
  allow_unknown_labels:
    description: Go ahead though the target has C(!=) and tests a label that no bot has.
    type: bool
    default: false
  context:
    description: The fleet to use, in place of the current one.
    type: str
  program:
    description: The edgectl executable.
    default: edgectl
"""

import json
import re
import subprocess

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable
from ansible.utils.unsafe_proxy import wrap_var


class InventoryModule(BaseInventoryPlugin, Constructable):
    NAME = "edgectl"

    def verify_file(self, path):
        return super().verify_file(path) and path.endswith(("edgectl.yml", "edgectl.yaml"))

    def parse(self, inventory, loader, path, cache=True):
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        bots = self._list_bots()
        inventory.add_group("edgectl")
        for bot in bots:
            if bot["status"] != "revoked":
                self._add_bot(bot)

    def _list_bots(self):
        target = self.get_option("target")
        if target is None:
            return self._edgectl("bots")
        if "!=" in target and not self.get_option("allow_unknown_labels"):
            # A slip such as regoin!=eu lists every bot. The relay refuses it only for a change, so one is rehearsed.
            self._edgectl("send", "--dry-run", target, "exec", "--", "true")
        return self._edgectl("bots", "--", target)

    def _add_bot(self, bot):
        name = bot["name"]
        labels = bot["labels"] or {}
        facts = bot["facts"] or {}
        self.inventory.add_host(name, group="edgectl")
        for key, value in [("status", bot["status"]), *labels.items()]:
            group = self.inventory.add_group(re.sub(r"^(?=\d)|\W", "_", f"{key}_{value}"))
            self.inventory.add_host(name, group=group)

        # Labels stay inside one variable, so that none can pass for a setting such as ansible_connection.
        variables = {
            "ansible_connection": "edgectl",
            "edgectl_bot": name,
            "edgectl_user": facts.get("user"),
            "edgectl_context": self.get_option("context"),
            "edgectl_program": self.get_option("program"),
            "edgectl_status": bot["status"],
            "edgectl_version": bot["version"],
            "edgectl_labels": labels,
            "edgectl_facts": facts,
        }
        # A bot chooses its facts and its version. Unmarked, {{ }} in one would run on this machine.
        variables = {key: wrap_var(value) for key, value in variables.items() if value is not None}
        for key, value in variables.items():
            self.inventory.set_variable(name, key, value)

        strict = self.get_option("strict")
        self._set_composite_vars(self.get_option("compose"), variables, name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict)

    def _edgectl(self, *words):
        argv = [self.get_option("program"), "-o", "json"]
        if self.get_option("context"):
            argv += ["--context", self.get_option("context")]
        try:
            done = subprocess.run([*argv, *words], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        except OSError as error:
            raise AnsibleParserError(f"{argv[0]} cannot be started: {error}; put it on the PATH, or set program") from error
        if done.returncode != 0:
            raise AnsibleParserError(done.stderr.decode(errors="replace").strip())
        return json.loads(done.stdout)
