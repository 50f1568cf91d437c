"""Every built-in method, by the name that studies use. Each is one module that ends in a `METHOD`."""

from importlib import import_module

from cbm.interface import Method

_MODULES = {
    "ps-cbm": "ps_cbm.method",
    "coat-cbm": "coat_cbm.method",
    "grounded-cbm": "grounded_cbm.method",
    "linear-probe": "black_boxes.linear_probe",
    "zero-shot": "black_boxes.zero_shot",
    "majority": "black_boxes.majority",
    "pcbm": "baselines.pcbm",
    "pcbm-h": "black_boxes.pcbm_h",
    "lf-cbm": "baselines.lf_cbm",
    "labo": "baselines.labo",
    "lm4cv": "baselines.lm4cv",
    "res-cbm": "baselines.res_cbm",
    "hybrid-cbm": "baselines.hybrid_cbm",
    "dn-cbm": "baselines.dn_cbm",
    "v2c-cbm": "baselines.v2c_cbm",
    "dot-cbm": "baselines.dot_cbm",
    "lora-lp": "black_boxes.lora_lp",
    "vlg-cbm": "baselines.vlg_cbm",
    "dcbm": "baselines.dcbm",
    "supervised-cbm": "supervised_cbm",
}
METHODS: dict[str, Method] = {name: import_module(f"{__name__}.{module}").METHOD for name, module in _MODULES.items()}
