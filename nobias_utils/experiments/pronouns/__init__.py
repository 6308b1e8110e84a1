"""The effect of a pronoun on a chat model's answer."""
