"""The kind of model that a published latent checkpoint is, whatever its family."""

from undiffuse.pretrained.pipelines.kind import PipelineKind

KIND = PipelineKind()
