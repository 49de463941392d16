"""Spectrograms, cepstra and the beam search."""

from tests.search.recipes import recipe


@recipe("AudioSpectrogram")
def spectrogram(d):
    window = d.choice([4, 6, 16, 25])
    d.set(window_size=window, stride=d.randint(1, window + 2))
    d.adds_up = True
    return [d.plain([window + d.randint(0, 40), d.randint(1, 2)], -1, 1)]


@recipe("Mfcc")
def cepstra(d):
    bands = d.choice([3, 10, 40])
    limits = {"lower_frequency_limit": d.choice([0.0, 20.0, 300.0])}
    limits["upper_frequency_limit"] = d.choice([2000.0, 4000.0])
    d.set(filterbank_channel_count=bands, dct_coefficient_count=d.randint(1, bands), **limits)
    d.adds_up = True
    return [d.plain([*d.sizes(2), d.choice([17, 65, 257])], 0.01, 9), d.choice([8000, 16000])]


@recipe("CTCBeamSearchDecoder")
def beam_search(d):
    """The scores are all different, since the kernel's order of ties is that of its heap."""
    steps, batch, width = d.randint(2, 9), d.randint(1, 3), d.choice([1, 2, 3, 4, 10])
    d.set(beam_width=width, top_paths=d.randint(1, min(width, 2)))
    logits = d.rng.normal(0, d.choice([0.5, 2, 5]), [steps, batch, d.randint(2, 6)])
    return [logits, d.rng.integers(1, steps + 1, batch)]
