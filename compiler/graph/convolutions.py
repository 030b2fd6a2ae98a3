"""A convolution in the layout, and by the algorithm, that runs fastest."""

from dataclasses import replace

from autotune.compiler.graph.building import Node
from autotune.compiler.graph.channels import ChannelsLast, channels_last
from autotune.compiler.graph.composites import windows, winograd
from autotune.compiler.graph.composites.windows import Window


def conv(x: Node, weight: Node, window: Window) -> Node:
    if window.layout == "nchw":
        x, weight = (channels_last(own, x.rank) for own in (x, weight))
        return ChannelsLast(conv(x, weight, replace(window, layout="nhwc")))
    return (winograd.conv if winograd.pays(x, weight, window) else windows.conv)(x, weight, window)
