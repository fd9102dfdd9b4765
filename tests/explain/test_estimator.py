import pytest
import torch
from torch.nn import functional

from mitigate.explain.estimator import Inputs, WeightModel
from mitigate.explain.probes import FACE_VARIANCE, OWN_VARIANCE, refine
from mitigate.explain.score_cam import Seen, cosine, enlarge, masked_outputs


@pytest.mark.parametrize("side", [4, 12])
def test_weights_that_depend_on_the_face_are_predicted_for_new_faces(side):
    torch.manual_seed(0)
    projection, offset = torch.randn(3 * 4 * 4, 16), torch.randn(16) * 2

    def network(images):
        return functional.adaptive_avg_pool2d(images, 4).flatten(1) @ projection + offset

    images = enlarge(torch.randn(360 * 3, 4, 4), 24).reshape(360, 3, 24, 24)
    activations = enlarge(torch.rand(360 * 10, 4, 4) ** 4, side).reshape(360, 10, side, side)
    seen = Seen(images, network(images), activations)
    every = torch.arange(10).expand(360, -1)
    outputs = torch.cat([output for _, output in masked_outputs(network, seen, every, 500)])
    true = cosine(outputs, seen.embeddings.repeat_interleave(10, 0)).view(360, 10)
    inputs = Inputs.of(*seen)
    model = WeightModel.fit(Inputs(*(x[:300] for x in inputs)), outputs.view(360, 10, -1)[:300])
    error = model.predict(Inputs(*(x[300:] for x in inputs))) - true[300:]
    assert error.square().mean() < 0.15 * true[300:].var()


def test_probes_are_a_greedy_gaussian_process():
    torch.manual_seed(0)
    masks, activations, (guess, true) = (
        torch.rand(2, 9, 3, 3),
        torch.randn(2, 9, 3, 3),
        torch.rand(2, 2, 9),
    )
    found = refine(guess, masks, activations, lambda channels: true.gather(1, channels), 3)
    for face in range(2):
        broad = functional.avg_pool2d(enlarge(masks[face], 16), 4)
        prior = FACE_VARIANCE + OWN_VARIANCE * torch.eye(9)
        for maps in (masks[face], broad):
            distances = (maps[:, None] - maps).square().sum(dim=(2, 3))
            prior += (-distances / distances.mean()).exp() / 2
        shapes = activations[face].flatten(1) - activations[face].mean(dim=(1, 2))[:, None]
        chosen = []
        for _ in range(3):
            left = {}
            for channel in set(range(9)) - set(chosen):
                known = [*chosen, channel]
                posterior = (
                    prior - prior[:, known] @ prior[known][:, known].inverse() @ prior[known]
                )
                left[channel] = (shapes.T @ posterior @ shapes).trace()
            chosen.append(min(left, key=left.get))
        errors = (true - guess)[face, chosen]
        expected = guess[face] + prior[:, chosen] @ prior[chosen][:, chosen].inverse() @ errors
        torch.testing.assert_close(found[face], expected, atol=1e-5, rtol=0)
