"""Tables with a row for each spoken phone: positions, tract variables and gestures."""
