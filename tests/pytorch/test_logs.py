"""`audit logs` on what Lightning's own loggers write."""

import lightning
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.data import DataLoader, TensorDataset

from audit import api


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.scores = torch.nn.Linear(4, 2), {"val_loss": [], "test_loss": []}

    def training_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, _, dataloader_idx):
        loss = torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
        name = list(self.scores)[dataloader_idx]
        self.scores[name].append(loss.item())
        self.log(name, loss, add_dataloader_idx=False)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 2.0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("logger", [CSVLogger, TensorBoardLogger])
def test_a_folder_of_versions_is_read(tmp_path, logger):
    x = torch.randn(96, 4, generator=torch.Generator().manual_seed(0))
    data = [
        TensorDataset(own, (own[:, 0] + own[:, 1].sin() * own[:, 2] > 0).long())
        for own in x.split(32)
    ]
    expected = []
    for interval in (1.0, 0.5):
        model = Classifier()
        quiet = dict.fromkeys(
            ("enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
        )
        trainer = lightning.Trainer(
            accelerator="cpu",
            logger=logger(tmp_path),
            max_epochs=5,
            val_check_interval=interval,
            log_every_n_steps=1,
            num_sanity_val_steps=0,
            **quiet,
        )
        trainer.fit(model, DataLoader(data[0], 8), [DataLoader(own, 32) for own in data[1:]])
        validation, test = model.scores.values()
        picked = test[validation.index(min(validation))]
        expected.append({"best-test": min(test), "best-validation": picked, "last": test[-1]})
    found = api.read_logs(tmp_path, "test_loss", "val_loss")
    assert [run.checkpoints for run in found.by_run] == [5, 10]
    assert [run.values for run in found.by_run] == list(map(pytest.approx, expected))
