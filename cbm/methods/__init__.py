"""Every method, by the name that studies use."""

from cbm.interface import Method
from cbm.methods import coat_cbm, linear_probe, majority, ps_cbm, zero_shot

METHODS: dict[str, Method] = {
    "ps-cbm": ps_cbm.METHOD,
    "coat-cbm": coat_cbm.METHOD,
    "linear-probe": linear_probe.METHOD,
    "zero-shot": zero_shot.METHOD,
    "majority": majority.METHOD,
}
