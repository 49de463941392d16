"""Finding LSTM, GRU and plain RNN cells in loops, and running all their steps at once."""
