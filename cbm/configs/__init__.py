"""Every built-in method's settings. They stand apart from the methods, so that reading results needs no torch."""

from cbm.config import Config
from cbm.configs import baselines, coat_cbm, grounded_cbm, ps_cbm

CONFIGS: dict[str, type[Config]] = {
    "ps-cbm": ps_cbm.PsCbmConfig,
    "coat-cbm": coat_cbm.CoatCbmConfig,
    "grounded-cbm": grounded_cbm.GroundedCbmConfig,
    "linear-probe": baselines.LinearProbeConfig,
    "zero-shot": baselines.ZeroShotConfig,
    "majority": baselines.MajorityConfig,
    "pcbm": baselines.PcbmConfig,
    "pcbm-h": baselines.PcbmHConfig,
    "lf-cbm": baselines.LfCbmConfig,
    "labo": baselines.LaboConfig,
    "lm4cv": baselines.Lm4cvConfig,
    "res-cbm": baselines.ResCbmConfig,
    "hybrid-cbm": baselines.HybridCbmConfig,
    "dn-cbm": baselines.DnCbmConfig,
    "v2c-cbm": baselines.V2cCbmConfig,
    "dot-cbm": baselines.DotCbmConfig,
    "lora-lp": baselines.LoraLpConfig,
    "vlg-cbm": baselines.VlgCbmConfig,
    "dcbm": baselines.DcbmConfig,
    "supervised-cbm": baselines.SupervisedCbmConfig,
}
"""By the name that studies use. With underscores for its hyphens, that is the method's module in `cbm.methods`."""
BLACK_BOXES = frozenset({"linear-probe", "zero-shot", "majority", "pcbm-h", "lora-lp"})
"""The methods whose models are not bottlenecks."""
