"""What msmrc's exit statuses mean to a launcher."""

import signal

CRASH = 1
MISTAKE = 2  # No restart can mend it. The launchers use it for their own flags too.
INFRASTRUCTURE_FAULT = 75  # A lost host, a timeout or a passing storage fault.
ABORTED = 128 + signal.SIGABRT  # How JAX ends a process whose coordinator has gone.
KILLED = 128 + signal.SIGKILL
SAVED_AND_STOPPED = 128 + signal.SIGTERM

WORTH_A_RESTART = (INFRASTRUCTURE_FAULT, ABORTED, KILLED, SAVED_AND_STOPPED)
