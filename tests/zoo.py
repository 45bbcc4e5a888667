"""Small PyTorch architectures of the kinds that people train."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F


class Wired(nn.Module):
    """Layers, and a function of the input and of those layers."""

    def __init__(self, wiring, *layers):
        super().__init__()
        self.wiring, self.layers = wiring, nn.ModuleList(layers)

    def forward(self, x):
        return self.wiring(x, *self.layers)


@dataclass
class Entry:
    module: nn.Module
    shape: tuple = (1, 8, 8)
    scores: str = "first"
    """The first channel, the softmax's last class, or the absolute reconstruction error."""


def conv(inputs, outputs, size=3, rank=2, **options):
    options.setdefault("padding", size // 2)
    return getattr(nn, f"Conv{rank}d")(inputs, outputs, size, **options)


def around(*layers, inputs=4, outputs=4, rank=2):
    return nn.Sequential(conv(1, inputs, rank=rank), *layers, conv(outputs, 1, rank=rank))


def up(mode="nearest", **options):
    return nn.Upsample(scale_factor=2, mode=mode, **options)


def unet(norm, activation, rank=2):
    def block(inputs, outputs):
        return nn.Sequential(conv(inputs, outputs, rank=rank), norm(outputs), activation())

    def wiring(x, first, pool, low, rise, last, head):
        skip = first(x)
        return head(last(torch.cat([rise(low(pool(skip))), skip], 1)))

    pool, rise = getattr(nn, f"MaxPool{rank}d")(2), getattr(nn, f"ConvTranspose{rank}d")(8, 4, 2, 2)
    return Wired(wiring, block(1, 4), pool, block(4, 8), rise, block(8, 4), conv(4, 1, 1, rank))


def transformer():
    def wiring(x, embed, position, encoder, head):
        tokens = embed(x).flatten(2).transpose(1, 2) + position.weight
        return F.pixel_shuffle(head(encoder(tokens)).transpose(1, 2).reshape(1, 4, 4, 4), 2)

    encoder = nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True, norm_first=True)
    return Wired(wiring, nn.Conv2d(1, 8, 2, 2), nn.Embedding(16, 8), encoder, nn.Linear(8, 4))


def einsum_attention(x, project):
    q, k, v = project(x).flatten(2).chunk(3, 1)
    weights = torch.einsum("bci,bcj->bij", q, k).softmax(-1)
    return x + torch.einsum("bij,bcj->bci", weights, v).reshape(x.shape)


def channels_last(x, norm, widen, narrow):
    return x + narrow(F.gelu(widen(norm(x.permute(0, 2, 3, 1))), approximate="tanh")).permute(
        0, 3, 1, 2
    )


def cbam(x, gate):
    return x * torch.sigmoid(
        gate(torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1))
    )


def shuffled(x):
    return x.view(1, 2, 2, 8, 8).transpose(1, 2).reshape(1, 4, 8, 8).roll(1, 2).flip(3)


def pyramid(x):
    coarse = F.interpolate(F.adaptive_avg_pool2d(x, 2), size=x.shape[2:], mode="bilinear")
    return torch.cat([x.relu(), coarse], 1)


def build():
    relu, pool = nn.ReLU, nn.MaxPool2d
    sigmoid = nn.Sigmoid
    return {
        # Layouts that a node-by-node treatment easily gets wrong.
        "softmax_head": Entry(
            nn.Sequential(conv(1, 4), relu(), conv(4, 2), nn.Softmax(1)), scores="softmax"
        ),
        "norm_after_relu_as_wide_as_the_image": Entry(
            around(relu(), nn.BatchNorm2d(8), inputs=8, outputs=8)
        ),
        "one_by_three_then_three_by_one": Entry(
            around(
                nn.Conv2d(4, 4, (1, 3), padding=(0, 1)),
                relu(),
                nn.Conv2d(4, 4, (3, 1), padding=(1, 0)),
            )
        ),
        "sigmoid_autoencoder": Entry(
            nn.Sequential(
                conv(1, 4, stride=2), relu(), nn.ConvTranspose2d(4, 1, 4, 2, 1), sigmoid()
            ),
            scores="error",
        ),
        "sigmoid_then_bilinear": Entry(
            nn.Sequential(conv(1, 4), relu(), conv(4, 1, stride=2), sigmoid(), up("bilinear"))
        ),
        "squared_difference": Entry(Wired(lambda x, f: (f(x) - x) ** 2, around(relu()))),
        "leaky_before_padded_pool": Entry(around(nn.LeakyReLU(0.3), pool(3, 1, 1))),
        "projection_shortcut": Entry(
            around(
                Wired(
                    lambda x, f, g: (f(x) + g(x)).relu(),
                    nn.Sequential(conv(4, 6, stride=2), nn.BatchNorm2d(6), relu(), conv(6, 6)),
                    conv(4, 6, 1, stride=2),
                ),
                up(),
                outputs=6,
            )
        ),
        "unet": Entry(unet(nn.BatchNorm2d, relu)),
        "unet_instance_norm": Entry(
            unet(lambda n: nn.InstanceNorm2d(n, affine=True), nn.LeakyReLU)
        ),
        "unet_group_norm": Entry(unet(lambda n: nn.GroupNorm(2, n), nn.SiLU)),
        "unet_1d": Entry(unet(nn.BatchNorm1d, relu, rank=1), (1, 32)),
        "unet_3d": Entry(unet(nn.BatchNorm3d, nn.PReLU, rank=3), (1, 4, 4, 6)),
        "vision_transformer": Entry(transformer()),
        "einsum_attention": Entry(around(Wired(einsum_attention, conv(4, 12, 1)))),
        "convnext": Entry(
            around(
                conv(4, 4, 5, groups=4),
                Wired(channels_last, nn.LayerNorm(4), nn.Linear(4, 8), nn.Linear(8, 4)),
            )
        ),
        "squeeze_excite": Entry(
            around(
                relu(),
                Wired(
                    lambda x, f: x * f(x),
                    nn.Sequential(
                        nn.AdaptiveAvgPool2d(1), conv(4, 2, 1), relu(), conv(2, 4, 1), sigmoid()
                    ),
                ),
            )
        ),
        "spatial_gate": Entry(around(Wired(cbam, conv(2, 1)))),
        "gated_linear_unit": Entry(around(nn.GLU(1), outputs=2)),
        "mobilenet": Entry(
            around(
                nn.ReLU6(), conv(4, 8, groups=4), nn.Hardswish(), conv(8, 4, 1), nn.Hardsigmoid()
            )
        ),
        "densenet": Entry(
            around(
                Wired(
                    lambda x, f: torch.cat([x, f(x)], 1),
                    nn.Sequential(nn.BatchNorm2d(4), relu(), conv(4, 3)),
                ),
                nn.BatchNorm2d(7),
                relu(),
                outputs=7,
            )
        ),
        "shufflenet": Entry(around(conv(4, 4, groups=2), relu(), Wired(shuffled))),
        "pyramid_pooling": Entry(around(Wired(pyramid), outputs=8)),
        "dilated": Entry(around(relu(), conv(4, 4, padding=2, dilation=2), relu())),
        "reflect_padding": Entry(around(relu(), conv(4, 4, padding_mode="reflect"), relu())),
        "replicate_and_circular": Entry(
            around(
                conv(4, 4, padding_mode="replicate"), relu(), conv(4, 4, padding_mode="circular")
            )
        ),
        "unequal_pads": Entry(
            around(
                nn.ConstantPad2d((2, -1, 0, 1), 0.5),
                nn.Conv2d(4, 4, 2),
                relu(),
                nn.Conv2d(4, 4, 4, padding="same"),
            )
        ),
        "ceil_mode": Entry(around(pool(3, 2, ceil_mode=True), up())),
        "average_pools": Entry(
            around(
                relu(),
                nn.AvgPool2d(3, 1, 1, count_include_pad=False),
                nn.AvgPool2d(3, 2, 1),
                up("bilinear", align_corners=True),
            )
        ),
        "bicubic": Entry(around(pool(2), relu(), up("bicubic"))),
        "odd_resize": Entry(around(pool(2), nn.Upsample(size=(7, 9))), (1, 7, 9)),
        "pixel_shuffle": Entry(
            around(nn.PixelUnshuffle(2), conv(16, 8), relu(), nn.PixelShuffle(2), outputs=2)
        ),
        "grouped_transposed": Entry(
            around(pool(2), nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), relu(), outputs=6)
        ),
        "perceptron": Entry(
            nn.Sequential(
                conv(1, 2),
                nn.Flatten(),
                nn.Linear(128, 12),
                nn.BatchNorm1d(12),
                relu(),
                nn.Dropout(),
                nn.Linear(12, 64),
                nn.Unflatten(1, (1, 8, 8)),
            )
        ),
        "colour": Entry(nn.Sequential(conv(3, 4), relu(), conv(4, 1), sigmoid()), (3, 6, 8)),
        "three_classes": Entry(
            nn.Sequential(conv(1, 4), relu(), conv(4, 3), nn.Softmax(1)), scores="softmax"
        ),
        "prelu_by_channel": Entry(around(nn.PReLU(4))),
        "clip_abs_min_max": Entry(
            around(
                Wired(
                    lambda x: torch.minimum(
                        x[:, :2].abs(), torch.maximum(x[:, 2:], x[:, :2]).clamp(-0.2, 0.7)
                    )
                ),
                outputs=2,
            )
        ),
        "tanh_and_elu": Entry(around(nn.Tanh(), conv(4, 4), nn.ELU())),
        "gelu_and_softplus": Entry(around(nn.GELU(), conv(4, 4), nn.Softplus())),
        "mish_and_selu": Entry(around(nn.Mish(), conv(4, 4), nn.SELU())),
        "exp_root_division": Entry(
            around(Wired(lambda x: (x * x + 0.1).sqrt() / (1 + torch.exp(-x))))
        ),
        "own_scaling": Entry(
            Wired(
                lambda x, f: f((x - x.mean()) / x.std()) + f((x - x.min()) / (x.max() - x.min())),
                around(relu()),
            )
        ),
        "cosine_features": Entry(around(Wired(lambda x: F.normalize(x, dim=1)))),
        "written_out_leak": Entry(around(Wired(lambda x: torch.where(x > 0, x, 0.2 * x)))),
    }


def seeded_zoo():
    torch.manual_seed(0)
    zoo = build()
    for entry in zoo.values():
        for layer in entry.module.eval().modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm | nn.PReLU):
                for values in layer.state_dict().values():
                    if values.is_floating_point():
                        values.uniform_(0.4, 1.3)
    return zoo
