"""The frame layout, which both ends share."""

from struct import Struct

VERSION = 1

HEADER = Struct("!BII")  # kind, stream, length of the payload

OPEN = 1  # host only: a request that starts a stream
DATA = 2
STDERR = 3
NOTE = 4  # a message among the data
END = 5  # the sender has no more data
CREDIT = 6  # the receiver has consumed this much of the window
RESULT = 7  # guest only: the stream's last frame
FAILURE = 8  # guest only: the stream's last frame
CANCEL = 9  # host only: the stream's last frame
PING = 10  # host only

AMOUNT = Struct("!I")
MAX_PAYLOAD = 256 << 10
WINDOW = 1 << 20

# Charged to the window for each frame, so that empty frames cannot pile up without bound.
FRAME_COST = 64

PING_SECONDS = 20
SILENCE_SECONDS = 180
