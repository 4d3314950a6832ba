import msgspec
from hypothesis import example, given
from hypothesis import strategies as st

from skillyard_workers.guest import codec

values = st.recursive(
    st.none() | st.booleans() | st.integers(0, (1 << 64) - 1) | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.binary(), inner),
    max_leaves=20,
)


@given(values)
@example(["x" * 32, "x" * 256, "x" * 65536, bytes(256), bytes(65536), [0] * 16, [0] * 300])
@example({str(number): number for number in range(16)})
def test_the_guests_codec_agrees_with_msgspec(value):
    assert codec.decode(msgspec.msgpack.encode(value)) == value
    assert msgspec.msgpack.decode(codec.encode(value)) == value
