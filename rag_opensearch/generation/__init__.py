"""From retrieved passages to an answer: marginalise, shape, cite and check."""
