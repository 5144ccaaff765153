"""Keeps a table readable while its folder is replaced on an object store, which happens file by file.

Meanwhile, the catalog sends the table's readers to a copy of the folder, called the stand-in.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparkwide.storage.leases import Lease
from sparkwide.storage.location import Location

_PREFIX = "_stand-in-"  # Readers of the parent folder skip such a name, as long as it holds no `=`.


def home_of(registered: Location) -> Location:
    """Returns the real folder of a partition, which a failed run may have left registered at its stand-in."""
    found = re.fullmatch(_PREFIX + "((?:[0-9a-f]{2})+)", registered.name)
    return registered.parent / bytes.fromhex(found[1]).decode() if found else registered


@contextmanager
def standing_in(
    home: Location, registered: Callable[[], Location | None], register: Callable[[Location], None]
) -> Iterator[None]:
    """Sends readers to a copy of `home` while the `with` block replaces the files there.

    If the block fails, the copy stays registered, so readers still see all the earlier rows.
    """
    stand_in = home.parent / (_PREFIX + home.name.encode().hex())
    with Lease(home.parent, stand_in.name).alone():
        if (now := registered()) is None:  # A new partition has no readers until it is registered.
            yield
            return
        if now.name != stand_in.name:
            stand_in.delete()
            (stand_in / "_SUCCESS").write_bytes(b"")  # An object store has no folder without a file in it.
            for file in home.files():
                file.location.copy_within_store(stand_in / file.location.relative_to(home))
            register(stand_in)
        yield
        register(home)
        stand_in.delete()
