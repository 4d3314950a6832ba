"""Delivering the guest to an image that has nothing of ours: its code is the first thing sent over the channel."""

from skillyard_workers.guest import wire

_GUEST = "skillyard_workers.guest"

# Reads a length and that many bytes of marshalled sources or code. It answers sources with their code, which spares
# later guests of the image the time and memory of compiling.
_LOADER = f"""\
import marshal, posix, select, sys
def take(size):
    data = b""
    while len(data) < size:
        more = select.select([0], [], [], {wire.SILENCE_SECONDS})[0] and posix.read(0, size - len(data))
        data += more or sys.exit(1)
    return data
def give(data):
    sys.stdout.buffer.write(len(data).to_bytes(4, "big") + data)
    sys.stdout.buffer.flush()
take(1)
give(("%s %s" % (posix.uname().machine, sys.version)).encode())
code = marshal.loads(take(int.from_bytes(take(4), "big")))
if isinstance(code["main"], str):
    code = {{name: compile(text, "guest/" + name + ".py", "exec", optimize=2) for name, text in code.items()}}
    give(marshal.dumps(code))
class Importer:
    def find_spec(self, name, *_):
        if name.split(".")[0] == "skillyard_workers":
            return type(sys.__spec__)(name, self, is_package=True)
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(code.pop(module.__name__.split(".")[-1], ""), vars(module))
sys.meta_path.insert(0, Importer())
from {_GUEST}.main import main
main()
"""


def guest_command(python: str = "python3") -> list[str]:
    """What a runtime runs as PID 1."""
    return [python, "-I", "-S", "-B", "-c", _LOADER]
