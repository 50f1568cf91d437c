"""Every method, by the name that studies use."""

from cbm.interface import Method
from cbm.methods import supervised_cbm
from cbm.methods.baselines import (
    dcbm,
    dn_cbm,
    dot_cbm,
    hybrid_cbm,
    labo,
    lf_cbm,
    lm4cv,
    pcbm,
    res_cbm,
    v2c_cbm,
    vlg_cbm,
)
from cbm.methods.black_boxes import linear_probe, lora_lp, majority, pcbm_h, zero_shot
from cbm.methods.coat_cbm import method as coat_cbm
from cbm.methods.grounded_cbm import method as grounded_cbm
from cbm.methods.ps_cbm import method as ps_cbm

METHODS: dict[str, Method] = {
    "ps-cbm": ps_cbm.METHOD,
    "coat-cbm": coat_cbm.METHOD,
    "grounded-cbm": grounded_cbm.METHOD,
    "linear-probe": linear_probe.METHOD,
    "zero-shot": zero_shot.METHOD,
    "majority": majority.METHOD,
    "pcbm": pcbm.METHOD,
    "pcbm-h": pcbm_h.METHOD,
    "lf-cbm": lf_cbm.METHOD,
    "labo": labo.METHOD,
    "lm4cv": lm4cv.METHOD,
    "res-cbm": res_cbm.METHOD,
    "hybrid-cbm": hybrid_cbm.METHOD,
    "dn-cbm": dn_cbm.METHOD,
    "v2c-cbm": v2c_cbm.METHOD,
    "dot-cbm": dot_cbm.METHOD,
    "lora-lp": lora_lp.METHOD,
    "vlg-cbm": vlg_cbm.METHOD,
    "dcbm": dcbm.METHOD,
    "supervised-cbm": supervised_cbm.METHOD,
}
