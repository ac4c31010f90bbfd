# The start of the one start-up file that bash reads behind the broker. The session's functions follow it.
exec 3<&-
set +o posix; shopt -u inherit_errexit; unset ENV

# This is what a login shell reads.
[ -r /etc/profile ] && . /etc/profile
if [ -r ~/.bash_profile ]; then . ~/.bash_profile
elif [ -r ~/.bash_login ]; then . ~/.bash_login
elif [ -r ~/.profile ]; then . ~/.profile
fi
