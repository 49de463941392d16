"""The ops whose gradient is absent or departs from finite differences, and why."""

import fnmatch

# Each reason has its ops, in which * stands for any letters.
ABSENT = {
    "It changes a variable or a buffer in place.": (
        "Apply* SparseApply* Assign AssignAdd AssignSub ScatterAdd ScatterDiv ScatterMax "
        "ScatterMin ScatterMul ScatterSub ScatterUpdate ScatterNdAdd ScatterNdMax ScatterNdMin "
        "ScatterNdSub ScatterNdUpdate StridedSliceAssign Inplace* DestroyTemporaryVariable "
        "RefSelect SdcaOptimizer*"
    ),
    "Its values are quantised integers, and the floats only state their range.": (
        "Quantized* QuantizeV2 QuantizeDownAndShrinkRange Dequantize Requantiz* UniformDequantize "
        "UniformQuantized*"
    ),
    "Its result is a choice, a count or a set of bits, or does not depend on the values.": (
        "Bitcast BoostedTrees* CTCBeamSearchDecoder CTCGreedyDecoder *CountSparseOutput "
        "DebugNumericSummary* DrawBoundingBoxes* EditDistance KmeansPlusPlusInitialization "
        "OnesLike ZerosLike"
    ),
    "It draws numbers by a method that has no derivative, or does not tell what it drew.": (
        "NonDeterministicInts RandomPoissonV2 RandomShuffle *SampleDistortedBoundingBox* "
        "StatefulRandomBinomial StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniform* "
        "StatelessRandomBinomial StatelessRandomPoisson"
    ),
    "It reads text, a file or a container. A default value gets no gradient.": (
        "DecodeCSV Parse*Example* LoadAndRemapMatrix LookupTableFind* ReduceDataset StackPush* "
        "TensorArrayGradV3 TensorArrayGradWithShape TensorMapLookup"
    ),
    "It is there to stop gradients.": "PreventGradient StopGradient",
    "It calls a function. `tf.function` gives each of its own calls a gradient.": (
        "PartitionedCall StatefulPartitionedCall"
    ),
    "It calls code that TensorFlow does not differentiate, or joins the work of several calls.": (
        "Batch BatchFunction For MapDefun PyFunc* RemoteCall SymbolicGradient Unbatch*"
    ),
    "It needs a GPU, a TPU or several devices, so we cannot check a gradient.": (
        "CheckPinned CollectiveAllToAll* CollectiveBcastSend* CollectiveGather* CollectiveReduce* "
        "Conv2DBackprop*V2 ConvertTo*Coo* CudnnRNNBackprop* CudnnRNNCanonicalToParams* "
        "CudnnRNNParamsToCanonical* *FFTND GenerateBoundingBoxProposals GetMinibatch* "
        "MaxPoolGradGradWithArgmax SortListOfSparseCoreCooTensors TPUAnnotate* TPUCopy* "
        "TPUPartitioned* TPUReplicated* Xla*"
    ),
    "It is a backward kernel. For a second order, differentiate the forward op.": (
        "BlockLSTMGrad* CholeskyGrad GRUBlockCellGrad LSTMBlockCellGrad"
    ),
    "Only TensorFlow's debugger makes it.": "Copy CopyHost DebugIdentity DebugIdentityV3",
    "A gradient could exist, but we have not written one.": (
        "CombinedNonMaxSuppression Mfcc NearestNeighbors NonMaxSuppressionV5"
    ),
}

DEPARTURES = {
    "It rounds, and passes the gradient straight through so that a model can train.": (
        "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
        "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4"
    ),
    "The gradient holds only if the operands come from one call of the forward op.": (
        "FusedBatchNormGrad* MaxPoolGrad MaxPoolGradV2 MaxPoolGradGrad MaxPoolGradGradV2"
    ),
    "Forward mode raises where the gradient is an `IndexedSlices`.": (
        "Gather GatherNd SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN "
        "SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumWithNumSegments "
        "SparseSlice"
    ),
    "Forward mode raises, since it has no tangent for a list or a sparse matrix.": (
        "Case If While StatelessCase StatelessIf StatelessWhile SparseMatrixMatMul"
    ),
    "Forward mode can raise at second order.": (
        "BlockLSTM BlockLSTMV2 FusedPadConv2D ImageProjectiveTransformV* SegmentMaxV2 SegmentMinV2 "
        "SparseAdd SparseDenseCwise* SparseReduceSum SparseReorder SparseTensorDenseAdd "
        "SparseTensorDenseMatMul TensorScatterUpdate UnsortedSegmentSum"
    ),
    "The second derivative is None.": "EagerPyFunc",
    "Our check to second order does not finish.": "CTCLoss FusedResizeAndPadConv2D SegmentProdV2",
    "The gradient can raise if the axes or bounds are not int32.": "ConcatV2 StridedSlice Sum",
}


def is_listed(op: str, table: dict[str, str]) -> bool:
    patterns = " ".join(table.values()).split()
    return any(fnmatch.fnmatchcase(op, pattern) for pattern in patterns)
