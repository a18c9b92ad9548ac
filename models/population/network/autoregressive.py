"""A masked autoregressive decoder (MADE), in which each variable is conditioned on the preceding variables.

Conditionally independent outputs could not represent constraints such as "zero orders implies zero spend" or
"a one-person household has no children".
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

# The hidden units are divided equally among the variables, subject to the per-variable limits.
_TOTAL_HIDDEN_UNITS = 200
_MIN_UNITS_PER_VARIABLE = 4
_MAX_UNITS_PER_VARIABLE = 24


class MadeDecoder(nn.Module):
    """A masked network with one hidden layer and a skip connection.

    The input is `context_dim` context features followed by `input_dims[i]` features for each variable i.
    Variable i has `output_dims[i]` outputs and a separate block of hidden units. The inputs of that block are the
    context and the features of the variables before i. The outputs of variable i are a linear function of the block's
    activations and, through the skip connection, of the block's inputs.
    """

    def __init__(self, context_dim: int, input_dims: list[int], output_dims: list[int]) -> None:
        super().__init__()
        variable_count = len(input_dims)
        self.units_per_variable = int(
            np.clip(
                _TOTAL_HIDDEN_UNITS // max(variable_count, 1),
                _MIN_UNITS_PER_VARIABLE,
                _MAX_UNITS_PER_VARIABLE,
            )
        )
        self.input_offsets = np.cumsum([context_dim, *input_dims]).tolist()
        self.output_offsets = np.cumsum([0, *output_dims]).tolist()
        # An input's degree is the index of the first variable that may read the input. The degree of a hidden
        # unit or an output is the index of its variable.
        input_degrees = torch.tensor(np.repeat(np.arange(variable_count + 1), [context_dim, *input_dims]))
        hidden_degrees = torch.tensor(np.repeat(np.arange(variable_count), self.units_per_variable))
        output_degrees = torch.tensor(np.repeat(np.arange(variable_count), output_dims))
        self.hidden_layer = _MaskedLinear(hidden_degrees[:, None] >= input_degrees)
        self.output_layer = _MaskedLinear(output_degrees[:, None] == hidden_degrees)
        self.skip_layer = _MaskedLinear(output_degrees[:, None] >= input_degrees)
        nn.init.zeros_(self.skip_layer.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the outputs of all variables (rows, outputs) from fully observed `inputs` (rows, features)."""
        return self.output_layer(silu(self.hidden_layer(inputs))) + self.skip_layer(inputs)


class AutoregressivePass:
    """The state of one sequential sampling pass through a `MadeDecoder`, with rows on the last axis.

    For each variable in order, call `predict`, sample a value, and write its features to the view from `observe`.
    """

    def __init__(self, decoder: MadeDecoder, context: Tensor) -> None:
        self._decoder = decoder
        self.inputs = context.new_empty(decoder.input_offsets[-1], context.shape[1])
        self.inputs[: len(context)] = context

    def predict(self, variable_index: int) -> Tensor:
        """Return one variable's outputs (outputs, rows). All preceding variables must have been observed."""
        decoder = self._decoder
        unit_count = decoder.units_per_variable
        input_count = decoder.input_offsets[variable_index]
        units = slice(variable_index * unit_count, (variable_index + 1) * unit_count)
        outputs = slice(*decoder.output_offsets[variable_index : variable_index + 2])
        # One matrix product evaluates both the hidden layer and the skip connection.
        weight = torch.cat(
            [
                decoder.hidden_layer.weight[units, :input_count],
                decoder.skip_layer.weight[outputs, :input_count],
            ]
        )
        bias = torch.cat(
            [
                decoder.hidden_layer.bias[units],
                decoder.skip_layer.bias[outputs] + decoder.output_layer.bias[outputs],
            ]
        )
        hidden_and_skip = (weight @ self.inputs[:input_count]).add_(bias[:, None])
        return hidden_and_skip[unit_count:].addmm_(
            decoder.output_layer.weight[outputs, units], silu(hidden_and_skip[:unit_count], inplace=True)
        )

    def observe(self, variable_index: int) -> Tensor:
        """Return the writable view (features, rows) of `inputs` that receives one variable's features."""
        return self.inputs[slice(*self._decoder.input_offsets[variable_index : variable_index + 2])]


class _MaskedLinear(nn.Module):
    """A linear layer that uses only the weights at which `mask` (outputs, inputs) is True."""

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.mask: Tensor
        self.register_buffer("mask", mask.float(), persistent=False)
        init_bound = mask.sum(1, keepdim=True).clamp(min=1) ** -0.5
        self.weight = nn.Parameter((2 * torch.rand(mask.shape) - 1) * init_bound)
        self.bias = nn.Parameter(torch.zeros(len(mask)))

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight * self.mask, self.bias)
