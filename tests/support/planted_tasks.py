"""Tasks on generated features with planted concepts, in every form that a method may ask for."""

import json

import torch
from safetensors.torch import load, save

from cbm.methods import METHODS
from cbm.planted import planted_task

QUICK = {
    "ps-cbm": {"steps": 300, "learning_rate": 0.01},
    "coat-cbm": {"query_dim": 16, "batch_size": 16, "learning_rate": 0.01},
    "lf-cbm": {"steps": 150, "learning_rate": 0.02},
    "labo": {"epochs": 60, "learning_rate": 0.05, "batch_size": 25},
    "lm4cv": {"batch_size": 25, "learning_rate": 0.03},
    "res-cbm": {"residuals": 2, "epochs": 10, "discovery_epochs": 3, "batch_size": 25},
    "hybrid-cbm": {"dynamic_per_class": 2, "epochs": 30, "batch_size": 50, "learning_rate": 0.1},
    "dn-cbm": {"expansion": 2, "autoencoder_epochs": 30, "autoencoder_batch_size": 50, "learning_rate": 0.05},
    "v2c-cbm": {"epochs": 60, "learning_rate": 0.01, "votes": 3, "per_class": 3},
    "dot-cbm": {"batch_size": 16, "learning_rate": 0.01, "iterations": 10},
    "lora-lp": {"lora_rank": 2, "batch_size": 4},
    "vlg-cbm": {"learning_rate": 0.01},
    "supervised-cbm": {"learning_rate": 0.01, "epochs": 30},
    "dcbm": {"clusters": 8, "learning_rate": 0.03, "epochs": 30},
}
CPU = torch.device("cpu")


def planted(name, device=CPU, noise=0.5, **settings):
    config = METHODS[name].config(**QUICK.get(name, {}) | settings)
    return config, *planted_task(METHODS[name], config, device, noise)


def fitted(name, config, task):
    return METHODS[name].fit(config, task).eval()


class Memory(dict):
    def get(self, name, inputs):
        found = super().get((name, json.dumps(inputs, sort_keys=True)))
        return found and load(found)

    def put(self, name, inputs, tensors):
        self[name, json.dumps(inputs, sort_keys=True)] = save({k: v.contiguous() for k, v in tensors.items()})


def objective(weight, bias, scores, labels, sparsity, l1_ratio=0.99):
    """The elastic net's, worked out literally."""
    weight, bias = torch.as_tensor(weight).cpu().double(), torch.as_tensor(bias).cpu().double()
    penalty = l1_ratio * weight.abs().sum() + (1 - l1_ratio) / 2 * weight.square().sum()
    return float(torch.nn.functional.cross_entropy(scores.double() @ weight.T + bias, labels) + sparsity * penalty)
