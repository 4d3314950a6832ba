"""Where things are inside every container."""

DATA = "/mnt/data"
HOME = "/home/sandbox"
SKILLS = "/skills"
TMP = "/tmp"
SHM = "/dev/shm"

# What the service provides: neither captured nor restored. BIN is on the PATH.
SERVICE = "/run/skillyard"
BIN = SERVICE + "/bin"
JOBS = SERVICE + "/jobs"

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

WRITABLE = (DATA, HOME, TMP, SHM, SERVICE)
