"""Version 1's bundle."""

from sparkwide.storage.migrations.data import Document, bundle_data_from_1


def bundle_from_1(manifest: Document) -> Document:
    return bundle_data_from_1(manifest)
