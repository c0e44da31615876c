"""From a question to passages and the prior p(z|x) over them."""
