"""The fused recurrent cells, for which torch has only CUDA kernels.

Each is given its gates [N, gates x size] from the input and from the hidden state, without their biases.
A forward pass also returns a workspace, which is what its backward pass needs.
"""

import torch


def gru(input_gates, hidden_gates, hidden, input_bias, hidden_bias):
    input_reset, input_update, input_new = (input_gates + input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = (hidden_gates + hidden_bias).chunk(3, 1)
    reset = (input_reset + hidden_reset).sigmoid()
    update = (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    workspace = torch.cat([reset, update, new, hidden, hidden_new], 1)
    return new + update * (hidden - new), workspace


def gru_backward(grad_output, workspace, has_bias):
    reset, update, new, hidden, hidden_new = workspace.chunk(5, 1)
    grad_new = grad_output * (1 - update) * (1 - new * new)
    grad_update = grad_output * (hidden - new) * update * (1 - update)
    grad_reset = grad_new * hidden_new * reset * (1 - reset)
    grad_input_gates = torch.cat([grad_reset, grad_update, grad_new], 1)
    grad_hidden_gates = torch.cat([grad_reset, grad_update, grad_new * reset], 1)
    grad_biases = grad_input_gates.sum(0), grad_hidden_gates.sum(0)
    return grad_input_gates, grad_hidden_gates, grad_output * update, *grad_biases


def lstm(input_gates, hidden_gates, cell, input_bias, hidden_bias):
    write, forget, new, output = (input_gates + hidden_gates + input_bias + hidden_bias).chunk(4, 1)
    write = write.sigmoid()
    forget = forget.sigmoid()
    new = new.tanh()
    output = output.sigmoid()
    next_cell = forget * cell + write * new
    workspace = torch.cat([write, forget, new, output], 1)
    return output * next_cell.tanh(), next_cell, workspace


def lstm_backward(grad_hidden, grad_next_cell, cell, next_cell, workspace, has_bias):
    write, forget, new, output = workspace.chunk(4, 1)
    squashed = next_cell.tanh()
    if grad_hidden is None:  # for an output that the loss does not use
        grad_hidden = 0
    if grad_next_cell is None:
        grad_next_cell = 0
    grad_cell = grad_next_cell + grad_hidden * output * (1 - squashed * squashed)
    grad_write = grad_cell * new * write * (1 - write)
    grad_forget = grad_cell * cell * forget * (1 - forget)
    grad_new = grad_cell * write * (1 - new * new)
    grad_output = grad_hidden * squashed * output * (1 - output)
    grad_gates = torch.cat([grad_write, grad_forget, grad_new, grad_output], 1)
    return grad_gates, grad_cell * forget, grad_gates.sum(0)


CELLS = {
    "_thnn_fused_gru_cell": gru,
    "_thnn_fused_gru_cell_backward": gru_backward,
    "_thnn_fused_lstm_cell": lstm,
    "_thnn_fused_lstm_cell_backward_impl": lstm_backward,
}
