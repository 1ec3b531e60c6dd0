"""From a picture or a row to class probabilities, and from those to a confidence level."""
