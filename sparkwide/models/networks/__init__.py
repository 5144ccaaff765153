"""Lists the networks, one in each file. To add one, list it here, and add its type and its keys to `config.Model`."""

from sparkwide.config import Model
from sparkwide.models.networks.custom import Custom
from sparkwide.models.networks.dcn import Dcn
from sparkwide.models.networks.deepfm import DeepFm
from sparkwide.models.networks.din import Din
from sparkwide.models.networks.finalnet import FinalNet
from sparkwide.models.networks.mlp import Mlp
from sparkwide.models.networks.mmoe import Mmoe
from sparkwide.models.networks.network import Network
from sparkwide.models.networks.tabm import TabM
from sparkwide.models.networks.two_tower import TwoTower
from sparkwide.models.networks.wide import Wide
from sparkwide.models.networks.wide_deep import WideDeep

NETWORKS: dict[str, type[Network]] = {
    "wide": Wide,
    "mlp": Mlp,
    "tabm": TabM,
    "wide_deep": WideDeep,
    "deepfm": DeepFm,
    "dcn": Dcn,
    "din": Din,
    "finalnet": FinalNet,
    "mmoe": Mmoe,
    "two_tower": TwoTower,
    "custom": Custom,
}


def network_of(settings: Model) -> Network:
    return settings.build(NETWORKS[settings.type])
