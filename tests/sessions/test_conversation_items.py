import random
from itertools import count

from skillyard.journal import logs
from skillyard.journal.events import seal
from skillyard.sessions import events, queries
from skillyard.sessions.conversation_items import ConversationItems
from skillyard.sessions.items import user_message
from skillyard.sessions.records import StoredResponse

ID = "conv_1"


def write_conversation(db, rng):
    """Added items, and responses that end in every way. Returns the ids of its items, and of those that are not."""
    queries.create(db, "p", ID, "key", None)
    numbers, kept, lost = count(), [], []

    def item():
        # Each names the one before it, as text may name any id.
        n = next(numbers)
        return user_message(f"{n - 1}", id=f"{n}")

    for turn in range(14):
        status = rng.choice([None, "completed", "completed", "incomplete", "failed", "cancelled"])
        status = "in_progress" if turn == 13 else status
        bodies = [events.Input(item=item()) for _ in range(rng.choice([1, 2, 40]))]
        outputs = [events.Output(index=index, item=item()) for index in range(rng.randrange(5) if status else 0)]
        ids = [body.item.id for body in bodies + outputs]
        rng.shuffle(outputs)
        if status:
            started = events.ResponseStarted(response_id=f"r{turn}", created_at=0, model="m", request={})
            bodies = [started, *bodies, *outputs]
        head, sealed = queries.session(db, "p", ID).head, []
        for body in bodies:
            sealed.append(seal(sealed[-1].id if sealed else head, body.kind, body, agent=events.ROOT))
        queries.append(db, "p", ID, sealed, bodies)
        if status:
            ends = {"first_event": sealed[0].id, "head": sealed[-1].id}
            response = StoredResponse(
                id=f"r{turn}", session_id=ID, previous_response_id=None, status=status, created_at=0, **ends
            )
            queries.add_response(db, "p", response)
        if succeeded := status in (None, "completed", "incomplete"):
            queries.touch(db, ID, sealed[-1].id)
        if rng.random() < 0.3:
            logs.erase_bodies(db, "p", ID, [sealed[-1].id])
            ids.remove(bodies[-1].item.id)
            lost.append(bodies[-1].item.id)
        (kept if succeeded else lost).extend(ids)
    return kept, lost


def test_items_come_in_order_from_any_cursor_without_those_of_failed_responses(any_storage):
    def check(db):
        rng = random.Random(3)
        kept, lost = write_conversation(db, rng)
        items = ConversationItems(db, "p", queries.session(db, "p", ID))
        assert lost and not any(items.find(id, likely=rng.randrange(100)) for id in lost)
        for newest_first, expected in ((False, kept), (True, kept[::-1])):
            for start in range(len(expected) + 1):
                cursor = items.find(expected[start - 1]) if start else None
                found = items.after(cursor, newest_first=newest_first)
                assert [item.id for _, item in found] == expected[start:]

    any_storage.catalog.transact(check, writes=True)
