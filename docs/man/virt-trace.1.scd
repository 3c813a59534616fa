virt-trace(1)

# NAME

virt-trace - show from the host what a KVM guest executes

# SYNOPSIS

*virt-trace* [*-c* _URI_] _COMMAND_ [_OPTION_]...

*virt-trace* *--help* | *--version*

# DESCRIPTION

virt-trace records a running guest's vCPUs with Intel Processor Trace (PT), or
samples their stacks where there is none. It reads
their code from the guest's RAM, and takes names from *virt-trace-agent*(8). The
guest is not paused or changed. The result is a _capture_: one file, which can
be read on any machine.

A _VM_ is a libvirt name, id or UUID, a unique Nova name, or *qmp:*_SOCKET_. A
_CAPTURE_ is a file whose name has a / or ends in .vtrace, or *@*_ID_ in the store
of *virt-traced*(8). Recording needs root, or that daemon and the group
*virt-trace*. Results go to stdout, and progress and errors to stderr.

# OPTIONS

Every command takes these.

@OPTIONS@

# COMMANDS

## doctor

Each line says that something works, or why not and the fix. The exit status is
0 whatever it finds.

## list

It shows each VM's vCPUs, pinning and agent, and what policy allows you.

## top

It needs no PT. With a VM, it shows each vCPU.

## why

It looks at a VM for a moment, or reads a capture, and names what took the time:
a neighbour, a busy sibling, a CPU quota, spinning, exits, a disk or memory. Most
of that needs no PT.

It records the host's events for all of the window. If not all of the trace fits, PT is
on in slices, and the answer says which figures are estimates.

## functions

These are the names that *record --only-function* takes.

## record

It prints the capture's name. Ctrl-C ends the window early and keeps the capture.
Without *--scope* it records the most that policy allows. If the buffers, the store
or the disk will not hold the window, it warns at once, and gives options that would fit.
Where PT is missing or busy it samples the guest's stacks, unless *--method pt* is given.

## report

Counts are exact, and times are estimates. Given a VM, it merges the rounds of
background profiling between *--since* and *--until*.

## diff

It marks the changes that are larger than chance would make.

## query

The statement is SQLite's, and can only read.

## dump

Each line is one item, in the order of the trace.

## import

A perf.data may be a file, a pipe, or the folder of *perf record --kcore*, and may be
compressed. - is standard input.

## export

The output appears only once it is whole. *ctf* and *pt* write a folder. Given
a VM, it writes what *report* gives for that period, as *html*, *pprof* or
*folded*.

## agent

The channel is added to the running domain and to its stored definition.

## watch

It needs the daemon. A watch outlasts a restart of that.

## snapshot

The VM must have a watch.

## sessions

A session is one recording by the daemon. Its owner or root may stop it, which
keeps the capture.

## captures

It shows those that policy would let you take now. Root also sees those that
cannot be read, and stray files, and can remove them. *get* checks the stored
SHA-256. *keep* exempts one from the quota and from expiry.

## budget

It needs the daemon.

## pause

For root. It returns once the hardware is free, and holds until *resume* or a
reboot.

## resume

For root.

## audit

For root. It reads the log and all that *logrotate*(8) has made of it, and fails if
a file is damaged or missing. *--for-tenant* prints a summary for a VM's tenant,
without the reasons unless it has *--with-reasons*.

## fleet

Its actions speak to NATS, by the section [fleet] of *virt-trace.conf*(5), and need
no daemon where they run. A _SELECTOR_ is a list of terms, such as
app=web,zone!=b.

## fleet list

Only running VMs are listed.

## fleet record

It prints the request's id, and waits for the results. The request goes on if the
command ends.

## fleet status

Requests are kept for a week.

## fleet report

It reports what has arrived so far, and says which VMs are missing.

## fleet get

The same command goes on with a transfer that was cut off.

## fleet serve

It takes notifications at /record and /snapshot, until it gets a signal.

## config

*check* names the file and the line of each error. With *--json*, it shows what
each value means. *reload* is for root: it returns once the daemon has put its
files in force, or fails and says which part is not. Consent that they withdraw
is withdrawn even then.

# EXIT STATUS

*0*
	Done, perhaps with gaps.

*1*
	Failed: an unknown VM, a full disk, a damaged file.

*2*
	Wrong usage.

*3*
	Refused, by permissions, policy or the budget.

*4*
	This host or VM cannot do it: no PT where that is needed, a stopped or confidential guest.

# ENVIRONMENT

*LIBVIRT_DEFAULT_URI*
	Stands for *-c*.

*VIRT_TRACE_RUNTIME_DIR*
	Where the daemon's socket and the lock are, in place of /run/virt-trace.

# EXAMPLES

```
virt-trace record web --for 500ms -o web.vtrace
virt-trace report web.vtrace --tree
virt-trace export web.vtrace --format html -o web.html
virt-trace why web
```

# SEE ALSO

*virt-trace.conf*(5), *virt-traced*(8), *virt-trace-agent*(8), and the manual in
/usr/share/doc/virt-trace.
