"""Synthetic rows, imputation and outlier scores, on scikit-learn's copy of Fisher's irises."""

from sklearn.datasets import load_iris

import undiffuse

iris = load_iris(as_frame=True)
table = iris.data.assign(species=iris.target_names[iris.target])
model = undiffuse.train(table, minutes=1)

print(model.sample(5, given={"species": "virginica"}))
print(model.fill(table[::50].assign(species=None)))
print(table.assign(score=model.likelihood(table).log_density).nsmallest(3, "score"))
