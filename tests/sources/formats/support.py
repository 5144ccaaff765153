from collections import defaultdict

from sparkwide.config.source import Source
from sparkwide.sources import formats
from sparkwide.sources.formats import csv
from sparkwide.sources.formats.pieces import batches
from sparkwide.sources.formats.scan import Scanner


def by_file(rows):
    """Each file's rows in order, by its name: the values of a sound row, and the problem of a bad one."""
    found = defaultdict(list)
    for row in rows.frame.coalesce(1).collect():
        name = formats.file_named(rows, row[formats.FILE]).location.name
        found[name].append(row[formats.PROBLEM] or tuple(row[:-2]))
    return dict(found)


def local_rows(rows):
    """What tasks would read of a source or of its Rows, without starting any."""
    if isinstance(rows, Source):
        files = formats.list_files(rows)
        assert formats.format_of(rows, files) == "csv"
        rows = csv.read(Scanner(None, rows, files), lambda column: False, ())
    found = (row for batch in batches(rows.pieces, list(rows.schema), rows.folder_values) for row in batch.to_pylist())
    return [row[formats.PROBLEM] or tuple(row.values())[:-2] for row in found]


def listed(path, **keys):
    source = Source(path=str(path), **keys)
    return source, formats.list_files(source)


def place(path, row, **keys):
    source, [file] = listed(path, **keys)
    return formats.place_of(source, file, row)


def mutated(content, random, alphabet):
    """A copy with a few bytes put in, taken out or changed."""
    result = bytearray(content)
    for _ in range(random.randint(1, 4)):
        start = random.randrange(len(result) + 1)
        result[start : start + random.choice([0, 0, 1, 1, 5])] = random.choices(alphabet, k=random.randint(0, 2))
    return bytes(result)
