import torch
import torchaudio

torchaudio.functional.lfilter(torch.zeros(1, 8), torch.ones(2), torch.ones(2))
