# Asks for a password as `sudo -H -S -p PROMPT` does, then runs the real sudo.
printf %s "$4" >&2
IFS= read -r password
if [ "$password" != hunter2 ]; then
	echo 'Sorry, try again.' >&2
	exit 1
fi
exec sudo "$@"
