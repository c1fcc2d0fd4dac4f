"""Every kind of layer."""

from sb3_ablation.agent.compiled.layers.activation import ACTIVATION
from sb3_ablation.agent.compiled.layers.atoms import ATOMS
from sb3_ablation.agent.compiled.layers.convolution import CONVOLUTION
from sb3_ablation.agent.compiled.layers.dense import ATOM_DENSE, DENSE
from sb3_ablation.agent.compiled.layers.dueling import DUELING
from sb3_ablation.agent.compiled.layers.head import HEAD
from sb3_ablation.agent.compiled.layers.layer_norm import LAYER_NORM
from sb3_ablation.agent.compiled.layers.online_dense import ONLINE_DENSE
from sb3_ablation.agent.compiled.layers.patch_dense import PATCH_DENSE
from sb3_ablation.agent.compiled.layers.patches import PATCHES
from sb3_ablation.agent.compiled.layers.rescale import RESCALE

KINDS = (
    DENSE,
    ONLINE_DENSE,
    HEAD,
    CONVOLUTION,
    PATCHES,
    PATCH_DENSE,
    LAYER_NORM,
    ACTIVATION,
    DUELING,
    ATOM_DENSE,
    ATOMS,
    RESCALE,
)
