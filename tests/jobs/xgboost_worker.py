"""A real XGBoost worker: `xgboost_worker.py TRACKER PORT TASK_ID [GATE]`.

It prints its rank and the model's digest. With GATE, as an argument or a variable, it trains
until that file exists.
"""

import hashlib
import os
import sys
import time

import numpy
import xgboost
from xgboost import collective

uri, port, task_id, *more = sys.argv[1:]
gate = more[0] if more else os.environ.get("GATE")
random = numpy.random.default_rng(list(task_id.encode()))
features = random.normal(size=(300, 6))
labels = features[:, 0] * features[:, 1] + random.normal(size=300) / 10

with collective.CommunicatorContext(
    dmlc_tracker_uri=uri, dmlc_tracker_port=int(port), dmlc_task_id=task_id, dmlc_timeout=60
):
    print("running", flush=True)
    while gate and not collective.broadcast(os.path.exists(gate), 0):
        collective.allreduce(numpy.ones(1), collective.Op.SUM)
        time.sleep(0.05)
    data = xgboost.DMatrix(features, labels, nthread=1)
    model = xgboost.train({"nthread": 1, "max_depth": 4}, data, 8, evals=[(data, "train")])
    print("result", collective.get_rank(), hashlib.sha256(model.save_raw()).hexdigest(), flush=True)
