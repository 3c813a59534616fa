virt-trace-agent(8)

# NAME

virt-trace-agent - name a guest's code for virt-trace on its host

# SYNOPSIS

*virt-trace-agent* [_OPTION_]...

# DESCRIPTION

The agent runs as root in a Linux guest, on the virtio-serial port
org.virt-trace.agent.0. When the host asks, it gives the names of processes and
threads, their executable mappings, the symbols and code of those files, and a log
of context switches. It runs no command, writes no file, and gives no command line,
environment or data.

# OPTIONS

@OPTIONS@

# FILES

_/etc/virt-trace/agent.conf_
	Need not exist. The line *user-names = no* withholds all but the kernel's
	names, and *user-files = no* the code and unwind tables in files.
	With any line that it does not
	understand, the agent does not start.

# SEE ALSO

*virt-trace*(1)
