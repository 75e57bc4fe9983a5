"""Runs Ansible's tasks on edgectl bots, through the edgectl command line."""

DOCUMENTATION = """
name: edgectl
short_description: Run tasks on an edgectl bot
description:
  - Runs commands with C(edgectl send BOT exec), as the bot's own account, and moves files with C(edgectl cp).
extends_documentation_fragment:
  - connection_pipelining
options:
  bot:
    description: The bot's name. By default it is C(ansible_host), or else the host's name in the inventory.
    vars: [{name: edgectl_bot}]
  bot_user:
    description: The account that the bot runs as. A task that would become this account needs no sudo.
    vars: [{name: edgectl_user}]
  context:
    description: The fleet to use, in place of the current one.
    vars: [{name: edgectl_context}]
  program:
    description: The edgectl executable.
    default: edgectl
    vars: [{name: edgectl_program}]
  command_timeout:
    description: End a command after this long, such as C(10m). The default is the most that edgectl takes.
    default: 365d
    type: str
    vars: [{name: edgectl_timeout}]
  transfer:
    description:
      - How files travel. C(cp) needs their paths in the bot's C(allow.write) or C(allow.read).
      - C(exec) needs only C(allow.exec), but is slower, and leaves their contents in the relay's history of runs.
    default: cp
    choices: [cp, exec]
    vars: [{name: edgectl_transfer}]
"""

import base64
import contextlib
import json
import os
import re
import shlex
import subprocess
import tempfile

from ansible.errors import AnsibleConnectionFailure, AnsibleError, AnsibleFileNotFound
from ansible.module_utils.common.text.converters import to_bytes, to_text
from ansible.plugins.connection import ConnectionBase
from ansible.utils.display import Display

display = Display()

# Anything else would be a target, which can pick other bots.
BOT_NAME = re.compile(r"(?!all\Z)[a-z0-9][a-z0-9._-]*\Z")
# What `send --exit-code` exits with for a failure that is not the command's.
NO_EXIT_CODE = 255
# A run's arguments take 1 MiB as JSON. This much is left for stdin beside the longest command line.
MAX_STDIN = 768 * 1024
# The bytes that fill MAX_STDIN in base64.
CHUNK = MAX_STDIN // 4 * 3
# A command starts in the account's home, as it does under ssh.
GO_HOME = "cd 2>/dev/null; "


class Connection(ConnectionBase):
    """Each operation is one edgectl process, so there is nothing to open or close."""

    transport = "edgectl"
    has_pipelining = True
    has_tty = False

    def get_option(self, option, hostvars=None):
        if option == "remote_user":
            # Ansible skips `become` for the account that it believes it has. A play's remote_user must not mislead it.
            option = "bot_user"
        if option == "pipelining" and self._become_password():
            return False  # the password takes standard input
        return super().get_option(option, hostvars=hostvars)

    def _connect(self):
        if not BOT_NAME.match(self._bot()):
            raise AnsibleConnectionFailure(f"{self._bot()!r} is not the name of a bot; set edgectl_bot for this host")
        self._connected = True
        return self

    def close(self):
        self._connected = False

    def reset(self):
        self.close()

    def exec_command(self, cmd, in_data=None, sudoable=True):
        super().exec_command(cmd, in_data=in_data, sudoable=sudoable)
        cmd = to_text(cmd)
        # Ansible leaves sudo out for the account that it already has, and `success` is then empty or absent.
        if self._become_password() and self.become.success and self.become.success in cmd:
            if in_data:
                raise AnsibleError("a command cannot have both input and a become password")
            return self._exec_with_password(cmd)
        stdin = to_bytes(in_data or b"")
        if not fits_a_run(stdin):
            cmd = self._stage_stdin(stdin) + cmd
            stdin = b""
        return self._exec(cmd, stdin)

    def put_file(self, in_path, out_path):
        super().put_file(in_path, out_path)
        if not os.path.isfile(in_path):
            raise AnsibleFileNotFound(f"file or module does not exist: {to_text(in_path)}")
        if self.get_option("transfer") == "cp":
            self._cp(os.path.realpath(in_path), self._remote(out_path))
            return
        quoted = shlex.quote(to_text(out_path))
        redirect = ">"
        with open(in_path, "rb") as source:
            while True:
                chunk = source.read(CHUNK)
                self._must(f"umask 077; base64 -d {redirect} {quoted}", base64.b64encode(chunk))
                if len(chunk) < CHUNK:
                    return
                redirect = ">>"

    def fetch_file(self, in_path, out_path):
        super().fetch_file(in_path, out_path)
        out_path = os.path.abspath(to_text(out_path))
        # Only a whole file replaces the one that is there.
        with tempfile.TemporaryDirectory(prefix=".edgectl-", dir=os.path.dirname(out_path)) as folder:
            fetched = os.path.join(folder, "fetched")
            if self.get_option("transfer") == "cp":
                self._cp(self._remote(in_path), fetched)
            else:
                with open(fetched, "wb") as destination:
                    self._must("cat < " + shlex.quote(to_text(in_path)), stdout=destination)
            os.replace(fetched, out_path)

    def _bot(self):
        # Under delegate_to, remote_addr is the delegate's, while inventory_hostname is still the original host's.
        return to_text(self.get_option("bot") or self._play_context.remote_addr).lower()

    def _become_password(self):
        return self.become and self.become.get_option("become_pass", playcontext=self._play_context)

    def _exec_with_password(self, cmd):
        """Offers the password once, on the standard input of sudo or su."""
        # If it is not asked for, the task must not be able to read it.
        announce = f"echo {self.become.success}"
        cmd = cmd.replace(announce, f"exec </dev/null; {announce}", 1)
        code, stdout, stderr = self._exec(self._stage_stdin(to_bytes(self._become_password()) + b"\n") + cmd)
        if not self.become.check_success(stdout):
            if self.become.check_incorrect_password(stderr):
                raise AnsibleError(f"Incorrect {self.become.name} password")
        elif isinstance(self.become.prompt, str):
            stderr = stderr.replace(to_bytes(self.become.prompt), b"", 1)
        return code, stdout, stderr

    def _stage_stdin(self, data):
        """Puts data in a private file on the bot. Returns shell text that makes it standard input, and removes it."""
        name = self._shell._generate_temp_dir_name()
        said = to_text(self._must(self._shell.mkdtemp(basefile=name)))
        folder = said.rpartition(name + "=")[2].rstrip("\n")
        path = folder + "/stdin"
        remove = f"rm -rf {shlex.quote(folder)}; "
        try:
            with tempfile.NamedTemporaryFile() as local:
                local.write(data)
                local.flush()
                self.put_file(local.name, path)
        except AnsibleError:
            with contextlib.suppress(AnsibleError):
                self._exec(remove)
            raise
        return f"exec < {shlex.quote(path)}; {remove}"

    def _exec(self, cmd, stdin=b"", stdout=subprocess.PIPE):
        """Returns the command's exit code and whole output. Text, unlike JSON, streams past what a result keeps."""
        bot = self._bot()
        words = ["send", bot, "exec", "--exit-code", "--timeout", self.get_option("command_timeout")]
        if stdin:
            words.append("--stdin")
        code, out, err = self._edgectl(words + ["--", "/bin/sh", "-c", GO_HOME + cmd], stdin, stdout)
        if 0 <= code < NO_EXIT_CODE - 1:
            return code, out, err
        # For 254 and 255, edgectl's last line says whether the code was the command's own.
        own_code = to_bytes(f"{bot}: failed: exit code {code}\n")
        if err.endswith(own_code):
            return code, out, err[: -len(own_code)]
        raise AnsibleConnectionFailure(to_text(err[-4096:], errors="replace").strip() or f"edgectl ended with {code}")

    def _must(self, cmd, stdin=b"", stdout=subprocess.PIPE):
        code, out, err = self._exec(cmd, stdin, stdout)
        if code != 0:
            raise AnsibleError(f"`{cmd}` exited with {code} on {self._bot()}: {to_text(err, errors='replace').strip()}")
        return out

    def _remote(self, path):
        """Returns BOT:PATH for cp, which takes only absolute paths."""
        path = to_text(path)
        if not path.startswith("/"):
            path = to_text(self._must("pwd")).rstrip("\n") + "/" + path
        return f"{self._bot()}:{path}"

    def _cp(self, source, destination):
        code, out, err = self._edgectl(["cp", "-o", "json", source, destination])
        if code == 0:
            return
        if not out:
            raise AnsibleConnectionFailure(to_text(err, errors="replace").strip())
        copied = json.loads(out)[0]
        message = f"{self._bot()}: {copied['status']}: {copied.get('error')}"
        if copied["status"] == "offline":
            raise AnsibleConnectionFailure(message)
        if copied["status"] == "refused":
            message += "\nOr set edgectl_transfer=exec, which needs only allow.exec."
        raise AnsibleError(message)

    def _edgectl(self, words, stdin=b"", stdout=subprocess.PIPE):
        argv = [self.get_option("program")]
        if self.get_option("context"):
            argv += ["--context", self.get_option("context")]
        argv = [to_text(word) for word in argv + words]
        display.vvv("EXEC " + shlex.join(argv), host=self._bot())
        try:
            process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=stdout, stderr=subprocess.PIPE)
        except OSError as error:
            raise AnsibleError(f"{argv[0]} cannot be started: {error}; put it on the PATH, or set edgectl_program") from error
        try:
            out, err = process.communicate(stdin)
        except BaseException:
            # A task's timeout lands here. SIGTERM has edgectl cancel the run, where SIGKILL would leave it going.
            process.terminate()
            process.communicate()
            raise
        return process.returncode, out, err


def fits_a_run(stdin):
    """Reports whether stdin can be an argument of a run, which must be text."""
    try:
        encoded = json.dumps(stdin.decode())
    except UnicodeDecodeError:
        return False
    # edgectl spells each of these with six characters.
    return len(encoded) + 5 * sum(map(encoded.count, "<>&")) <= MAX_STDIN
