"""The part of training that runs in torch."""

import warnings

# peft's notice is about its next major release, which the dependencies leave out.
warnings.filterwarnings("ignore", "Support for Transformers", FutureWarning, "peft")
