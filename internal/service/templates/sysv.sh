#!/bin/sh
# Written by edgectl install, and replaced by the next one. Set variables in /etc/default/{{.Name}}.
# {{.Stamp}}
# chkconfig: 2345 90 10
# description: {{.Description}}
### BEGIN INIT INFO
# Provides:          {{.Name}}
# Required-Start:    $local_fs $remote_fs $network
# Required-Stop:     $local_fs $remote_fs $network
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
# Short-Description: {{.Description}}
### END INIT INFO

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
name={{.Name}}
pidfile=/var/run/$name.pid
log={{quote .Log}}

# After a power cut, the number in the file may be another program's.
running() {
	pid=$(cat "$pidfile" 2>/dev/null) && tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline" | grep -q "/$name supervise"
}

# SysV starts nothing again by itself.
supervise() {
	trap 'kill $! 2>/dev/null; wait; exit 0' TERM
	echo $$ >"$pidfile"
	export HOME=~root {{.LogVariable}}="$log"
	cd / || exit
	set -a
	[ -r "/etc/default/$name" ] && . "/etc/default/$name"
	while :; do
		# A log that cannot be opened, as on a full disk, must not keep the program from starting.
		out=$log
		(umask 077 && : >>"$log") || out=/dev/null
		{{- with .Mend}}
		{{range .}}{{quote .}} {{end}}>>"$out" 2>&1
		{{- end}}
		{{range .Command}}{{quote .}} {{end}}>>"$out" 2>&1 &
		wait $!
		sleep {{.RestartWait}} &
		wait $!
	done
}

# await SECONDS COMMAND...
await() {
	left=$1
	shift
	until "$@"; do
		[ $((left -= 1)) -ge 0 ] || return 1
		sleep 1
	done
}

stopped() { ! running; }

start() {
	running && return
	setsid "/etc/init.d/$name" supervise </dev/null >/dev/null 2>&1 &
	await 30 running || { echo "$name did not start" >&2; return 1; }
}

stop() {
	if running; then
		kill "$pid"
		await {{.StopWait}} stopped || kill -KILL "-$pid"
	fi
	rm -f "$pidfile"
}

case $1 in
start | stop | supervise) "$1" ;;
restart | force-reload) stop && start ;;
status) if running; then echo "$name is running"; else echo "$name is stopped"; exit 3; fi ;;
*) echo "usage: $0 start|stop|restart|status" >&2; exit 2 ;;
esac
