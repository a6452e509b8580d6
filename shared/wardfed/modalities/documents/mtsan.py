"""MTSAN: graphs over a document's sections, sentences and words. Every parameter is in a linear layer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from wardfed.backbone import Backbone
from wardfed.modalities.documents.settings import Mtsan
from wardfed.study.model import AttentionModel

_NO_LINK = -1e9
_TIERS_NORM = 0.5  # Unbounded, the tiers learn a small training set by heart before the linear paths have learnt.


class Nodes(NamedTuple):
    """One tier's nodes. Each tensor is patients × examples × nodes, and `states` has a last axis for the width."""

    states: Tensor
    sections: Tensor  # Each one's section, from 1. Padding has 0.
    places: Tensor  # Each one's position in its tier, before pooling.

    @property
    def links(self) -> Tensor:
        """The mask that links each node to every node that is not padding."""
        return (self.sections > 0)[..., None, :]

    def of_own_section(self, sections: "Nodes") -> Tensor:
        """Returns, for each node, the state of the section that it belongs to."""
        is_member = self.sections[..., None] == sections.sections[..., None, :]
        return (is_member & sections.links).to(self.states.dtype) @ sections.states

    def pooled(self) -> Tensor:
        """Returns the maximum of the rectified states over the nodes that are not padding."""
        return self.states.relu().where(self.links.mT, 0).amax(-2)


class Graph(nn.Module):
    """Graph convolution, with attention among the linked nodes as its adjacency."""

    def __init__(self, width: int, heads: int, threshold: float = 0.0) -> None:
        super().__init__()
        self._heads, self._threshold = heads, threshold
        self.project = nn.Linear(width, 3 * width)

    def forward(self, states: Tensor, links: Tensor) -> Tensor:
        """Returns each node's update from the nodes that the mask `links` joins it to."""
        queries, keys, values = self.project(states).unflatten(-1, (3, self._heads, -1)).transpose(-4, -2).unbind(-3)
        links = links[..., None, :, :]
        weights = (queries @ keys.mT * queries.shape[-1] ** -0.5).where(links, _NO_LINK).softmax(-1)
        if self._threshold:
            weights = weights * (weights >= self._threshold * weights.amax(-1, keepdim=True))
            weights = weights / weights.sum(-1, keepdim=True)
        heads: Tensor = (weights * links) @ values
        return heads.transpose(-3, -2).flatten(-2).relu()


class TwoScopes(nn.Module):
    """A graph near each node and one far from it, joined by a gate."""

    def __init__(self, width: int, heads: int, threshold: float = 0.0) -> None:
        super().__init__()
        self.near, self.far = Graph(width, heads, threshold), Graph(width, heads)
        self.gate = nn.Linear(2 * width, width)

    def forward(self, states: Tensor, near_links: Tensor, far_links: Tensor) -> Tensor:
        """Returns each node's update, as a gated mixture of those from its near and its far links."""
        near, far = self.near(states, near_links), self.far(states, far_links)
        gate = self.gate(torch.cat([near, far], -1)).sigmoid()
        joined: Tensor = gate * near + (1 - gate) * far
        return joined


class GuidedPooling(nn.Module):
    """Keeps the nodes that best match their section, each scaled by its score so that the choice can be learnt."""

    def __init__(self, width: int, kept: int) -> None:
        super().__init__()
        self._kept, self.match = kept, nn.Linear(width, width)

    def forward(self, nodes: Nodes, sections: Nodes) -> Nodes:
        """Returns the best nodes, the highest score first."""
        scores = (nodes.states * self.match(nodes.of_own_section(sections))).sum(-1) * nodes.states.shape[-1] ** -0.5
        scores, best = scores.where(nodes.sections > 0, _NO_LINK).topk(self._kept)
        states = nodes.states.gather(-2, best[..., None].expand(*best.shape, nodes.states.shape[-1]))
        return Nodes(2 * scores.sigmoid()[..., None] * states, nodes.sections.gather(-1, best), best)


class MtsanBackbone(Backbone):
    """Gives the lexical features as they are, beside what the tiers' graphs make of their nodes."""

    stored_prefix = "reader."
    reads_raw_summaries = True

    def __init__(self, model: AttentionModel, shape: Mtsan, lexical_width: int) -> None:
        super().__init__()
        self._shape, self._lexical, self._layers, width = shape, lexical_width, model.layers, model.width
        sizes = {"sentences": shape.sentences, "words": shape.words}
        self._finer = [tier for tier in sizes if tier in shape.tiers]
        self._tiers = ["sections"] * ("sections" in shape.tiers) + self._finer
        self.width = self._lexical + width * bool(self._tiers)
        if not self._tiers:
            return

        def graph(tier: str) -> nn.Module:
            if tier == "sections":
                return Graph(width, model.heads)
            return TwoScopes(width, model.heads, shape.threshold * (tier == "sentences"))

        # Sections guide the pooling even where their own tier is off.
        self.embed = nn.ModuleDict({tier: nn.Linear(shape.features, width) for tier in ("sections", *self._finer)})
        self.pool = nn.ModuleDict({tier: GuidedPooling(width, shape.kept(sizes[tier])) for tier in self._finer})
        self.graphs = nn.ModuleDict(
            {f"{tier}{layer}": graph(tier) for layer in range(model.layers) for tier in self._tiers}
        )
        self.fuse = nn.Linear(len(self._tiers) * width, width)

    def forward(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        """Returns the lexical features, followed by the pooled features of the tiers. It does not read `summaries`."""
        *rows, lexical = tokens.split([*self._shape.nodes, tokens.shape[-2] - sum(self._shape.nodes)], -2)
        features = [lexical.flatten(-2)[..., : self._lexical]] if self._lexical else []
        if self._tiers:
            features.append(self._through_tiers(dict(zip(("sections", "sentences", "words"), rows, strict=True))))
        return torch.cat(features, -1)

    def _through_tiers(self, rows: dict[str, Tensor]) -> Tensor:
        nodes = {}
        for tier, embed in self.embed.items():
            own = rows[tier]
            nodes[tier] = Nodes(embed(own[..., :-1]), own[..., -1], torch.arange(own.shape[-2], device=own.device))
        pooled = []
        for layer in range(self._layers):
            for tier in self._tiers:
                if tier in self._finer and not layer:
                    nodes[tier] = self.pool[tier](nodes[tier], nodes["sections"])
                change = self.graphs[f"{tier}{layer}"](nodes[tier].states, *self._links(tier, nodes[tier]))
                nodes[tier] = nodes[tier]._replace(states=nodes[tier].states + change)
            of_tiers = [nodes[tier].pooled() for tier in self._tiers]
            pooled += [*of_tiers, self.fuse(torch.cat(of_tiers, -1))]
        peaks = torch.stack(pooled).amax(0)
        return nn.functional.layer_norm(peaks, peaks.shape[-1:], eps=1e-2).mul(_TIERS_NORM * peaks.shape[-1] ** -0.5)

    def _links(self, tier: str, nodes: Nodes) -> list[Tensor]:
        if tier == "sections":
            return [nodes.links]
        if tier == "sentences":
            is_near = (nodes.places[..., None] - nodes.places[..., None, :]).abs() <= self._shape.window
            return [nodes.links & is_near, nodes.links]
        is_within = nodes.sections[..., None] == nodes.sections[..., None, :]
        return [nodes.links & is_within, nodes.links & ~is_within]
