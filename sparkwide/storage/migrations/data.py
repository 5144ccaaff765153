"""Version 1's encoder, as it stands in encoded data and in bundles."""

from typing import Any

Document = dict[str, Any]


def encoded_from_1(manifest: Document) -> Document:
    return manifest | {"encoder": encoder_from_1(manifest["encoder"])}


def bundle_data_from_1(manifest: Document) -> Document:
    """The parts of a bundle's manifest that describe its data."""
    return manifest | {"encoder": encoder_from_1(manifest["encoder"])}


def encoder_from_1(encoder: Document) -> Document:
    return encoder | {"targets": [encoder["target"]]}
