"""TensorFlow and memory maps need local files, so a remote bundle is copied once for each host."""

import os
import tempfile

from sparkwide.models.bundle import Bundle, BundleManifest
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import locked


def on_this_host(bundle: Bundle) -> Bundle:
    """Checks that the files are all there. The optimizer's state is not copied."""
    if not bundle.root.is_local:
        default = os.path.join(tempfile.gettempdir(), f"sparkwide-models-{os.getuid()}")
        root = Location.of(os.environ.get("SPARKWIDE_CACHE", default)) / bundle.model_id
        with locked(root):
            if BundleManifest.find(root) is None:
                bundle.verify()
                for name in bundle.manifest.sizes:
                    (bundle.root / name).copy_to(root / name)
                bundle.manifest.write(root)
        bundle = Bundle(root, bundle.manifest)
    bundle.verify()
    return bundle
