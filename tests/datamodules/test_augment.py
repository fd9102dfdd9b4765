import torch

from datamodules.augment import DRAWS_PER_FACE, Augment

IMAGES = torch.randint(256, (2, 8, 8, 3), dtype=torch.uint8, generator=torch.Generator())
PLAIN = IMAGES.permute(0, 3, 1, 2) / 127.5 - 1


def test_each_face_is_flipped_by_its_own_draw():
    draws = torch.full((2, DRAWS_PER_FACE), 0.5)
    draws[0, 0] = 0.1
    pixels = Augment()(IMAGES, draws)
    torch.testing.assert_close(pixels, torch.stack([PLAIN[0].flip(2), PLAIN[1]]))
    assert pixels.is_contiguous(memory_format=torch.channels_last)


def test_shift_is_a_share_of_the_side():
    draws = torch.full((2, DRAWS_PER_FACE), 0.5)
    draws[:, 1] = 1
    pixels = Augment(shift=0.25, zoom=0.2, rotation_degrees=9, lighting=0.3)(IMAGES, draws)
    torch.testing.assert_close(pixels[..., :6], PLAIN[..., 2:])
