"""Small random diffusion transformers, as other projects store them."""

import torch


def original_state(*, side=4, channels=4, classes=4, width=16, depth=1, patch=2, learned_variance=True, seed=0):
    """Under the names of DiT and SiT. The class table has a null row."""
    generator = torch.Generator().manual_seed(seed)
    layers = {
        "x_embedder.proj": (width, channels, patch, patch),
        "t_embedder.mlp.0": (width, 256),
        "t_embedder.mlp.2": (width, width),
        "final_layer.adaLN_modulation.1": (2 * width, width),
        "final_layer.linear": (patch**2 * channels * (1 + learned_variance), width),
    }
    for i in range(depth):
        layers |= {
            f"blocks.{i}.attn.qkv": (3 * width, width),
            f"blocks.{i}.attn.proj": (width, width),
            f"blocks.{i}.mlp.fc1": (4 * width, width),
            f"blocks.{i}.mlp.fc2": (width, 4 * width),
            f"blocks.{i}.adaLN_modulation.1": (6 * width, width),
        }
    state = {
        "pos_embed": torch.randn(1, (side // patch) ** 2, width, generator=generator),
        "y_embedder.embedding_table.weight": torch.randn(classes + 1, width, generator=generator),
    }
    for name, shape in layers.items():
        weight = torch.randn(shape, generator=generator)
        state[f"{name}.weight"] = weight * weight[0].numel() ** -0.5
        state[f"{name}.bias"] = 0.1 * torch.randn(shape[0], generator=generator)
    return state


def diffusers_dit(*, side=4, classes=4, shared_embedders=True, seed=0, **config):
    """In eval mode. A converted file has the same time and class embedders in each block, and a trained one not."""
    from diffusers import DiTTransformer2DModel

    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "in_channels": 4, "out_channels": 8, "num_layers": 2}
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = DiTTransformer2DModel(sample_size=side, num_embeds_ada_norm=classes, **sizes | config)
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    first, *others = (block.norm1.emb for block in model.transformer_blocks)
    for embedder in others if shared_embedders else ():
        embedder.load_state_dict(first.state_dict())
    return model.eval()
