"""An object store replaces a folder file by file. Meanwhile the catalog sends a table's readers to a copy of it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparkwide.storage.leases import Lease
from sparkwide.storage.location import Location

_PREFIX = "_stand-in-"  # readers of the folder above pass over such a name, as long as it holds no `=`


def home_of(registered: Location) -> Location:
    """The folder of a partition, which a failed run may have left registered at its stand-in."""
    found = re.fullmatch(_PREFIX + "((?:[0-9a-f]{2})+)", registered.name)
    return registered.parent / bytes.fromhex(found[1]).decode() if found else registered


@contextmanager
def standing_in(
    home: Location, registered: Callable[[], Location | None], register: Callable[[Location], None]
) -> Iterator[None]:
    """For a block that replaces the files in `home`. If it fails, the earlier rows stay registered, and whole."""
    stand_in = home.parent / (_PREFIX + home.name.encode().hex())
    with Lease(home.parent, stand_in.name).alone():
        if (now := registered()) is None:  # a new partition has no readers until it is registered
            yield
            return
        if now.name != stand_in.name:
            stand_in.delete()
            (stand_in / "_SUCCESS").write_bytes(b"")  # without a file, there would be no folder
            for file in home.files():
                file.location.copy_within_store(stand_in / file.location.relative_to(home))
            register(stand_in)
        yield
        register(home)
        stand_in.delete()
