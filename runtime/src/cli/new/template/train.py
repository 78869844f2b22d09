"""Trains a model that uses one of this crate's ops in PyTorch, exports it, and runs the file without PyTorch."""

import torch
from my_ops import InferenceSession, register_torch

register_torch()


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = torch.nn.Linear(8, 32)
        self.scores = torch.nn.Linear(32, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores(torch.ops.my_ops.unit_rows(self.features(x), epsilon=1e-5))


torch.manual_seed(0)
model, x = Classifier(), torch.randn(256, 8)
labels = (x[:, 0] > x[:, 1]).long()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(100):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x), labels)
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")

torch.onnx.export(model.eval(), (x,), "classifier.onnx", dynamic_shapes=[{0: "batch"}], verbose=False)

(scores,) = InferenceSession("classifier.onnx").run(None, {"x": x[:5]})
torch.testing.assert_close(torch.from_dlpack(scores), model(x[:5]))
print("classifier.onnx gives the same scores")
