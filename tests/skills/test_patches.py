import re

from hypothesis import given
from hypothesis import strategies as st

from skillyard.skills.patches import Patcher

texts = st.text("ab\n\r", max_size=60)


def apply(patch, old):
    source, result, taken = re.findall(r".*\n|.+", old), [], 0
    for hunk in re.split(r"(?m)^(?=@@ )", patch)[1:]:
        start, count = map(int, re.match(r"@@ -(\d+),(\d+)", hunk).groups())
        start -= count > 0
        result += source[taken:start]
        for mark, line, unended in re.findall(r"(?m)^([ +-])(.*)\n(\\ No newline.*\n)?", hunk):
            result += [line if unended else line + "\n"] * (mark != "-")
        taken = start + count
    return "".join(result + source[taken:])


@given(texts, texts)
def test_a_patch_turns_the_old_text_into_the_new(old, new):
    assert apply(Patcher().patch("f", old.encode(), new.encode()), old) == new


def test_a_file_that_would_keep_difflib_busy_still_gets_a_right_patch():
    old = "".join(f"{number}\nold\n" for number in range(20_000))
    new = old.replace("old", "new")
    assert apply(Patcher().patch("f", old.encode(), new.encode()), old) == new


@given(texts, texts)
def test_utf16_gives_the_patch_that_utf8_gives(old, new):
    patch = Patcher().patch("f", old.encode("utf-16"), ("\ufeff" + new).encode("utf-16-be"))
    assert patch == Patcher().patch("f", old.encode(), new.encode())
