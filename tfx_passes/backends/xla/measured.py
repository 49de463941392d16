"""For each op, the forms that were shown to be right. See ``legality/forms.py``.

Written by ``python -m tests.search measure``.
"""

TABLE = """
Abs T=bfloat16,float16,float32,float64,int16,int32,int64,int8 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
Acos,Acosh,Asin,Asinh,Atan,Atanh,Cos,Cosh,Exp,Expm1,Inv,Log,Log1p,Reciprocal,Rsqrt,Sigmoid,Sin,Sinh,Sqrt,Tan,Tanh T=bfloat16,complex128,complex64,float16,float32,float64 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
Add T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint8 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
AddN N=1,many T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=inputs padded=first,other rank=0,1,2,3,4,5,6,7,8
AddV2,Div,Mul,Sub T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
AdjustContrastv2 T=float32 fed=contrast_factor,images rank=3,4,5
AdjustHue T=float32 fed=delta,images padded=first,other rank=3,4,5
AdjustSaturation T=float32 fed=images,scale padded=first,other rank=3,4,5
All,Any Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true padded=first,other rank=1,2,3,4,5,6,7,8
Angle,Imag,Real T=complex128,complex64 Tout=float32,float64 fed=input padded=first,other rank=0,1,2,3,4,5,6,7,8
ArgMax T=bfloat16,bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=dimension,input output_type=int16,int32,int64,uint16 padded=first,other rank=1,2,3,4,5,6,7
ArgMin T=bfloat16,bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=dimension,input output_type=int32,int64 padded=first,other rank=1,2,3,4,5,6,7
Atan2 T=bfloat16,float16,float32,float64 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
AvgPool T=bfloat16,float16,float32,float64 data_format=NCHW,NHWC fed=value ksize=1,many padded=first padding=SAME,VALID rank=4 strides=1,many
AvgPool3D T=bfloat16,float32 data_format=NCDHW,NDHWC fed=input ksize=many padding=SAME,VALID rank=5 strides=1,many
AvgPool3DGrad T=bfloat16,float32 data_format=NCDHW,NDHWC fed=grad,orig_input_shape ksize=1,many padding=SAME,VALID rank=5 strides=1,many
AvgPoolGrad T=bfloat16,float16,float32,float64 data_format=NCHW,NHWC fed=grad,orig_input_shape ksize=1,many padded=first padding=SAME,VALID rank=4 strides=1,many
BatchMatMul T=bfloat16,complex128,complex64,float16,float32,float64,int32,int64 adj_x=false,true adj_y=false,true fed=x,y padded=first,other rank=2,3,4,5,6,7,8
BatchMatMulV2 T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64 adj_x=false,true adj_y=false,true fed=x,y padded=first,other rank=2,3,4,5,6,7,8
BatchMatMulV3 Ta=float32 Tb=float32 Tout=float32 adj_x=false,true adj_y=false,true fed=x,y padded=first,other rank=2,3,4,5,6,7,8
BatchToSpace T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 block_size=many fed=crops,input rank=4
BatchToSpaceND T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tblock_shape=int32,int64 Tcrops=int32,int64 fed=block_shape,crops,input rank=2,3,4,5,6
BesselI0,BesselI0e,BesselI1,BesselI1e,Digamma,Lgamma T=float16,float32,float64 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
Betainc T=float32,float64 fed=a,b,x padded=first,other rank=0,1,2,3,4,5,6,7,8
BiasAdd T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 data_format=NCHW,NHWC fed=bias,value padded=first,other rank=2,3,4,5,6,7,8
BiasAddGrad T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 data_format=NCHW,NHWC fed=out_backprop padded=first,other rank=2,3,4,5,6,7,8
BiasAddV1 T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=bias,value padded=first,other rank=2,3,4,5,6,7,8
Bincount T=float32,float64,int32,int64 fed=arr,size,weights padded=first rank=1
Bitcast T=bfloat16,complex128,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input padded=first,other rank=0,1,2,3,4,5,6,7,8 type=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8
BitwiseAnd,BitwiseOr,BitwiseXor,LeftShift,RightShift T=int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
BroadcastArgs,BroadcastGradientArgs T=int32,int64 fed=s0,s1 rank=1
BroadcastTo T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=input,shape padded=first,other rank=1,2,3,4,5,6,7,8
Bucketize T=int32,int64 fed=input rank=1,2,3,4
Cast DstT=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 SrcT=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Truncate=false,true fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
Ceil,Erfc,Floor,IsFinite,IsInf,IsNan,Round T=bfloat16,float16,float32,float64 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
CheckNumerics T=bfloat16,float16,float32,float64 fed=tensor padded=first,other rank=0,1,2,3,4,5,6,7,8
Cholesky T=complex128,complex64,float32,float64 fed=input rank=2,3,4,5
ClipByValue T=int16,int32,int8,uint16,uint8 fed=clip_value_max,clip_value_min,t padded=first,other rank=0,1,2,3,4
Complex T=float32,float64 Tout=complex128,complex64 fed=imag,real padded=first,other rank=0,1,2,3,4,5,6,7,8
ComplexAbs T=complex128,complex64 Tout=float32,float64 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
Concat N=many T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=concat_dim,values padded=first,other rank=1,2,3,4,5,6,7,8
ConcatOffset N=many fed=concat_dim,shape rank=1 shape_type=int32,int64
ConcatV2 N=many T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=axis,values padded=first,other rank=1,2,3,4,5,6,7,8
Conj T=complex128,complex64 fed=input padded=first,other rank=0,1,2,3,4,5,6,7,8
ConjugateTranspose T=complex128,complex64 Tperm=int32,int64 fed=x rank=1
Conv2D T=bfloat16,float16,float32,float64,int32 data_format=NCHW,NHWC dilations=1,many explicit_paddings=0,1,many,none fed=filter,input padded=first,other padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
Conv2DBackpropFilter T=bfloat16,float16,float32,float64 data_format=NCHW,NHWC dilations=1,many explicit_paddings=0,1,many,none fed=filter_sizes,input,out_backprop padded=other padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
Conv2DBackpropInput T=bfloat16,float16,float32,float64,int32 data_format=NCHW,NHWC dilations=1,many explicit_paddings=0,1,many,none fed=filter,input_sizes,out_backprop padded=first,other padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
Conv3D T=bfloat16,float16,float32,float64 data_format=NCDHW,NDHWC dilations=1,many fed=filter,input padded=first,other padding=SAME,VALID rank=5 strides=1,many
Conv3DBackpropFilterV2 T=bfloat16,float16,float32,float64 data_format=NCDHW,NDHWC dilations=1,many fed=filter_sizes,input,out_backprop padded=first,other padding=SAME,VALID rank=5 strides=1,many
Conv3DBackpropInputV2 T=bfloat16,float16,float32,float64 Tshape=int32,int64 data_format=NCDHW,NDHWC dilations=1,many fed=filter,input_sizes,out_backprop padding=SAME,VALID rank=5 strides=1,many
Cross T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=a,b padded=first,other rank=1,2,3,4,5,6,7
Cumprod,Cumsum T=bfloat16,complex128,complex64,float16,float32,float64,int32,int64 Tidx=int32,int64 exclusive=false,true fed=axis,x rank=1,2,3,4,5,6,7,8 reverse=false,true
CumulativeLogsumexp T=bfloat16,float16,float32,float64 Tidx=int32,int64 exclusive=false,true fed=axis,x padded=other rank=1,2,3,4,5,6,7,8 reverse=false
DenseBincount T=float32,float64,int32,int64 Tidx=int32,int64 binary_output=false,true fed=input,size,weights rank=1,2
DepthToSpace,SpaceToDepth T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 block_size=many data_format=NHWC fed=input padded=first,other rank=4
DepthwiseConv2dNative T=bfloat16,float16,float32 data_format=NCHW,NHWC dilations=1,many explicit_paddings=0,1,many,none fed=filter,input padded=first,other padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
DepthwiseConv2dNativeBackpropFilter T=bfloat16,float16,float32,float64 data_format=NHWC dilations=1 explicit_paddings=0,1,many,none fed=filter_sizes,input,out_backprop padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
DepthwiseConv2dNativeBackpropInput T=bfloat16,float16,float32,float64 data_format=NHWC dilations=1 explicit_paddings=0,1,many,none fed=filter,input_sizes,out_backprop padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
Dequantize T=qint8,quint8 axis=0,1,negative dtype=float32 fed=max_range,min_range mode=MIN_COMBINED narrow_range=false rank=0,1,2,3,4,5
Diag T=complex128,complex64,float16,float32,float64,int32,int64 fed=diagonal rank=2,4
DiagPart T=complex128,complex64,float16,float32,float64,int32,int64 fed=input padded=first,other rank=2,4
DivNoNan,MulNoNan,RealDiv,Xdivy,Xlog1py,Xlogy T=bfloat16,complex128,complex64,float16,float32,float64 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
DynamicPartition T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=data,partitions num_partitions=1,many padded=first rank=1,2,3,4,5,6
DynamicStitch,ParallelDynamicStitch N=1,many T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=data,indices padded=first,other rank=1,2,3,4,5
Einsum N=1,many T=bfloat16,complex128,complex64,float16,float32,float64,int32,int64 fed=inputs padded=first,other rank=0,1,2,3,4,5
Elu,Selu,Softplus,Softsign T=bfloat16,float16,float32,float64 fed=features padded=first,other rank=0,1,2,3,4,5,6,7,8
EluGrad T=float64 fed=gradients,outputs padded=first,other rank=0,1,2,3,4,5,6
Empty dtype=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=shape init=true rank=1,2,3,4,6,8
EnsureShape,PreventGradient,Snapshot,StopGradient T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input padded=first,other rank=0,1,2,3,4,5,6,7,8
Equal,NotEqual T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x,y incompatible_shape_error=false,true padded=first,other rank=0,1,2,3,4,5,6,7,8
Erf T=bfloat16,float16,float32 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
Erfinv,Rint T=float32,float64 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
EuclideanNorm,Mean,Prod,Sum T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true padded=first,other rank=1,2,3,4,5,6,7,8
ExpandDims T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tdim=int32,int64 fed=dim,input padded=first,other rank=1,2,3,4,5,6,7,8,9
ExtractImagePatches T=float32,int32 fed=images ksizes=1 padding=SAME rank=4 rates=many strides=1,many
FFT,IFFT Tcomplex=complex128,complex64 fed=input rank=1,2,3,4
FFT2D,IFFT2D Tcomplex=complex128,complex64 fed=input rank=2,3,4,5
FFT3D,IFFT3D Tcomplex=complex128,complex64 fed=input rank=3,4,5,6
FakeQuantWithMinMaxArgs fed=inputs max=negative,positive min=0,negative,positive narrow_range=false,true num_bits=many padded=first,other rank=0,1,2,3,4,5,6,7,8
FakeQuantWithMinMaxArgsGradient fed=gradients,inputs max=negative,positive min=0,negative,positive narrow_range=false,true num_bits=many padded=first,other rank=0,1,2,3,4,5,6,7,8
FakeQuantWithMinMaxVars,FakeQuantWithMinMaxVarsPerChannel fed=inputs,max,min narrow_range=false,true num_bits=many padded=first,other rank=1,2,3,4,5
FakeQuantWithMinMaxVarsGradient fed=gradients,inputs,max,min narrow_range=false,true num_bits=many padded=first,other rank=1,2,3,4,5
FakeQuantWithMinMaxVarsPerChannelGradient fed=gradients,inputs,max,min narrow_range=false,true num_bits=many padded=first,other rank=1,2,3,4
Fill T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=dims,value index_type=int32,int64 rank=1,2,3,4,5,6,7,8
FloorDiv T=bfloat16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
FloorMod,Greater,GreaterEqual,Less,LessEqual,Maximum,Minimum,TruncateDiv T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
FusedBatchNorm T=float32 data_format=NCHW,NHWC epsilon=positive exponential_avg_factor=positive fed=mean,offset,scale,variance,x is_training=false,true padded=other rank=4
FusedBatchNormGrad T=float32 data_format=NCHW,NHWC epsilon=positive fed=reserve_space_1,reserve_space_2,scale,x,y_backprop is_training=false,true padded=first,other rank=4
FusedBatchNormGradV2 T=bfloat16,float16,float32 U=float32 data_format=NCHW,NHWC epsilon=positive fed=reserve_space_1,reserve_space_2,scale,x,y_backprop is_training=false,true padded=first,other rank=4
FusedBatchNormGradV3 T=bfloat16,float16,float32 U=float32 data_format=NCDHW,NCHW,NDHWC,NHWC epsilon=positive fed=reserve_space_1,reserve_space_2,reserve_space_3,scale,x,y_backprop is_training=false,true padded=first,other rank=4,5
FusedBatchNormV2 T=bfloat16,float16,float32 U=float32 data_format=NCHW,NHWC epsilon=positive exponential_avg_factor=positive fed=mean,offset,scale,variance,x is_training=false,true padded=other rank=4
FusedBatchNormV3 T=bfloat16,float16,float32 U=float32 data_format=NCDHW,NCHW,NDHWC,NHWC epsilon=positive exponential_avg_factor=positive fed=mean,offset,scale,variance,x is_training=false,true padded=first
Gather Tindices=int32,int64 Tparams=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=indices,params padded=first,other rank=1,2,3,4,5,6,7,8 validate_indices=false,true
GatherNd Tindices=int16,int32,int64 Tparams=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 bad_indices_policy=DEFAULT,ERROR,none fed=indices,params padded=first,other rank=2,3,4,5,6,8
GatherV2 Taxis=int32,int64 Tindices=int16,int32,int64 Tparams=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 batch_dims=0,1,many,negative fed=axis,indices,params padded=first,other rank=1,2,3,4,5,6,7
HSVToRGB,RGBToHSV T=bfloat16,float16,float32,float64 fed=images padded=first,other rank=1,2,3,4,5
IRFFT,RFFT Tcomplex=complex128,complex64 Treal=float32,float64 fed=fft_length,input rank=1,2,3,4
IRFFT2D,RFFT2D Tcomplex=complex128,complex64 Treal=float32,float64 fed=fft_length,input rank=2,3,4,5
IRFFT3D Tcomplex=complex128,complex64 Treal=float32,float64 fed=fft_length,input rank=3,4,5,6
Igamma,IgammaGradA,Igammac T=float32,float64 fed=a,x padded=first,other rank=0,1,2,3,4,5,6,7,8
InTopKV2 T=int64 fed=k,predictions,targets padded=first,other rank=2
Invert,PopulationCount T=int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
InvertPermutation T=int32,int64 fed=x rank=1
L2Loss T=bfloat16,float16,float32,float64 fed=t padded=first,other rank=0,1,2,3,4,5,6,7,8
LRN T=float16,float32 alpha=positive beta=positive bias=positive depth_radius=0,1,many fed=input padded=first,other rank=4
LRNGrad T=float16,float32 alpha=positive beta=positive bias=positive depth_radius=0,1,many fed=input_grads,input_image,output_image padded=first,other rank=4
LeakyRelu T=bfloat16,float16,float32,float64 alpha=0,negative,positive fed=features padded=first,other rank=0,1,2,3,4,5,6,7,8
LeakyReluGrad T=bfloat16,float16,float32,float64 alpha=0,negative,positive fed=features,gradients padded=first,other rank=0,1,2,3,4,5,6,7,8
LinSpace T=float32,float64 Tidx=int32,int64 fed=num,start,stop rank=1
ListDiff T=int32,int64 fed=x,y out_idx=int32,int64 rank=1
LogMatrixDeterminant,MatrixDeterminant T=float32,float64 fed=input padded=first,other rank=2,3,4,5
LogSoftmax,Softmax T=bfloat16,float16,float32,float64 fed=logits padded=first,other rank=1,2,3,4,5,6,7,8
LogicalAnd,LogicalOr fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
LogicalNot fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
LowerBound,UpperBound T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=sorted_inputs,values out_type=int32,int64 padded=first,other rank=2
MatMul T=bfloat16,complex128,complex64,float16,float32,float64,int32,int64 fed=a,b padded=first,other rank=2 transpose_a=false,true transpose_b=false,true
MatrixBandPart T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindex=int32,int64 fed=input,num_lower,num_upper padded=first,other rank=2,3,4,5,6,7,8
MatrixDiag T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=diagonal padded=first rank=2,3,4,5,6,7
MatrixDiagPart T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input rank=2,3,4,5,6
MatrixDiagPartV2 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input,k,padding_value padded=other rank=2,3,4,5,6
MatrixDiagPartV3 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 align=LEFT_LEFT,LEFT_RIGHT,RIGHT_LEFT,RIGHT_RIGHT fed=input,k,padding_value padded=first rank=2,3,4,5,6
MatrixDiagV2 T=bfloat16,bool,complex128,complex64,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=diagonal,num_cols,num_rows,padding_value padded=other rank=2,3,4,5,6
MatrixDiagV3 T=bfloat16,bool,complex128,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 align=LEFT_LEFT,LEFT_RIGHT,RIGHT_LEFT,RIGHT_RIGHT fed=diagonal,num_cols,num_rows,padding_value rank=2,3,4,5,6
MatrixInverse T=float16,float32,float64 adjoint=false,true fed=input padded=first,other rank=2,3,4,5
MatrixSetDiag T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=diagonal,input padded=other rank=2,3,4,5,6
MatrixSetDiagV2 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=diagonal,input,k padded=first,other rank=2,3,4,5,6
MatrixSetDiagV3 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 align=LEFT_LEFT,LEFT_RIGHT,RIGHT_LEFT,RIGHT_RIGHT fed=diagonal,input,k padded=first,other rank=2,3,4,5,6
MatrixSolve T=float32,float64 adjoint=false,true fed=matrix,rhs padded=first,other rank=2,3,4,5
MatrixTriangularSolve T=complex128,complex64,float32,float64 adjoint=false,true fed=matrix,rhs lower=false,true rank=2,3,4,5
Max,Min T=float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true padded=first,other rank=1,2,3,4,5,6,7,8
MaxPool T=float32,float64,int16,int32,int64,int8,uint16,uint8 data_format=NCHW,NHWC explicit_paddings=none fed=input ksize=1,many padded=first,other padding=SAME,VALID rank=4 strides=1,many
MaxPool3D T=bfloat16,float32 data_format=NCDHW,NDHWC fed=input ksize=1,many padded=first,other padding=SAME,VALID rank=5 strides=1,many
MaxPool3DGrad T=bfloat16,float32 TInput=bfloat16,float32 data_format=NCDHW,NDHWC fed=grad,orig_input,orig_output ksize=1,many padding=SAME,VALID rank=5 strides=1,many
MaxPool3DGradGrad T=float32 data_format=NCDHW,NDHWC fed=grad,orig_input,orig_output ksize=many padded=first,other padding=SAME,VALID rank=5 strides=1,many
MaxPoolGrad T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 data_format=NCHW,NHWC explicit_paddings=none fed=grad,orig_input,orig_output ksize=1,many padded=other padding=SAME,VALID rank=4 strides=1,many
MaxPoolGradGrad T=float32 data_format=NCHW,NHWC fed=grad,orig_input,orig_output ksize=1,many padded=first,other padding=SAME,VALID rank=4 strides=1,many
MaxPoolGradGradV2 T=float32 data_format=NCHW,NHWC fed=grad,ksize,orig_input,orig_output,strides padded=first,other padding=SAME,VALID rank=4
MaxPoolGradV2 T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 data_format=NCHW,NHWC fed=grad,ksize,orig_input,orig_output,strides padded=first,other padding=SAME,VALID rank=4
MaxPoolV2 T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint8 data_format=NCHW,NHWC fed=input,ksize,strides padded=first padding=SAME,VALID rank=4
MirrorPad T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tpaddings=int32,int64 fed=input,paddings mode=REFLECT,SYMMETRIC rank=2,3,4,5
MirrorPadGrad T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tpaddings=int32,int64 fed=input,paddings mode=REFLECT,SYMMETRIC rank=2,3,4,5
Mod,TruncateMod T=float32,float64,int32,int64 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
Ndtri fed=x padded=first,other rank=0,1,2,3
Neg,Sign T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
NextAfter T=float32,float64 fed=x1,x2 padded=first,other rank=0,1,2,3,4,5,6,7,8
NonMaxSuppressionV3 T_threshold=float32 fed=boxes,scores padded=first rank=2
NonMaxSuppressionV4 T=float32 T_threshold=float32 fed=boxes,iou_threshold,score_threshold,scores rank=2
OneHot T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 TI=int32,int64,int8,uint8 axis=0,1,many,negative fed=depth,indices,off_value,on_value padded=first,other rank=1,2,3,4,5,6,7
OnesLike T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x rank=0,1,2,3,4,5,6,7,8
Pack N=1,many T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 axis=0,1,many,negative fed=values padded=first,other rank=1,2,3,4,5,6,7,8,9
Pad T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tpaddings=int32,int64 fed=input,paddings padded=first,other rank=2,3,4,5,6
PadV2 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tpaddings=int32,int64 fed=constant_values,input,paddings padded=first,other rank=2,3,4,5,6
Polygamma T=float32,float64 fed=a,x rank=0,1,2,3,4,5,6,7,8
Pow T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
Qr T=complex128,complex64,float16,float32,float64 fed=input full_matrices=false,true padded=first,other rank=2,3,4,5
QuantizeAndDequantizeV2,QuantizeAndDequantizeV4 T=float32,float64 axis=0,1,many,negative fed=input,input_max,input_min narrow_range=false,true num_bits=many padded=first,other range_given=false,true rank=1,2,3,4,5 round_mode=HALF_TO_EVEN,HALF_UP signed_input=false,true
QuantizeAndDequantizeV3 T=float32,float64 axis=0,1,many,negative fed=input,input_max,input_min,num_bits narrow_range=false,true padded=first,other range_given=false,true rank=1,2,3,4,5 signed_input=false,true
RFFT3D Tcomplex=complex128,complex64 Treal=float32,float64 fed=fft_length,input padded=other rank=3,4,5,6
RandomGammaGrad T=float32,float64 fed=alpha,sample padded=first,other rank=0,1,2,3,4,5,6,7,8
Range Tidx=int32,int64 fed=delta,limit,start rank=1
ReciprocalGrad T=float16 fed=dy,y padded=first,other rank=0,1,2,3,4
Relu,Relu6 T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=features padded=first,other rank=0,1,2,3,4,5,6,7,8
Relu6Grad,ReluGrad T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=features,gradients padded=first,other rank=0,1,2,3,4,5,6,7,8
Reshape T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tshape=int32,int64 fed=shape,tensor padded=first,other rank=1,2,3,4,5,6,7,8
ResizeBilinear T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint8 align_corners=false,true fed=images,size half_pixel_centers=false,true padded=first rank=4
ResizeBilinearGrad T=float64 align_corners=true fed=grads,original_image half_pixel_centers=false,true rank=4
ResizeNearestNeighbor T=bfloat16,float16,float32,float64,int16,int8,uint16,uint8 align_corners=false,true fed=images,size half_pixel_centers=false,true padded=first rank=4
Reverse T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=dims,tensor padded=first,other rank=1,2,3,4,5,6,7,8
ReverseSequence T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tlen=int32,int64 batch_dim=0,1,many fed=input,seq_lengths padded=first rank=2,3,4,5 seq_dim=0,1,many
ReverseV2 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=axis,tensor padded=first,other rank=1,2,3,4,5,6,7,8
Roll T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Taxis=int32,int64 Tshift=int32,int64 fed=axis,input,shift rank=1,2,3,4,5,6,7,8
RsqrtGrad fed=dy,y padded=first,other rank=0,1,2,3,4
ScatterNd T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 bad_indices_policy=DEFAULT,ERROR,IGNORE,none fed=indices,shape,updates padded=first rank=2,3,4,5,7
Select,SelectV2 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=condition,e,t padded=first,other rank=0,1,2,3,4,5,6,7,8
SelfAdjointEigV2 T=complex128,complex64,float32,float64 compute_v=false,true fed=input rank=2,3,4,5
SeluGrad T=float32,float64 fed=gradients padded=first,other rank=0,1,2,5,6
Shape,Size T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input out_type=int32,int64 padded=first,other rank=1,2,3,4,5,6,7,8
ShapeN N=1,many T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input out_type=int32,int64 padded=first,other rank=1,2,3,4,5,7,8
SigmoidGrad,TanhGrad T=bfloat16,complex128,complex64,float16,float32,float64 fed=dy,y padded=first,other rank=0,1,2,3,4,5,6,7,8
Slice Index=int32,int64 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=begin,input,size padded=first,other rank=1,2,3,4,5,6,7,8
SoftmaxCrossEntropyWithLogits T=bfloat16,float16,float64 fed=features,labels padded=first,other rank=2
SoftplusGrad,SoftsignGrad T=bfloat16,float16,float32,float64 fed=features,gradients padded=first,other rank=0,1,2,3,4,5,6,7,8
SpaceToBatch T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tpaddings=int32,int64 block_size=many fed=input,paddings padded=first,other rank=4
SpaceToBatchND T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tblock_shape=int32,int64 Tpaddings=int32,int64 fed=block_shape,input,paddings padded=first,other rank=2,3,4,5,6
SparseMatMul Ta=bfloat16,float32 Tb=bfloat16,float32 a_is_sparse=false,true b_is_sparse=false,true fed=a,b padded=first,other rank=2 transpose_a=false,true transpose_b=false,true
SparseSoftmaxCrossEntropyWithLogits T=bfloat16,float16,float32,float64 Tlabels=int32,int64 fed=features,labels padded=first,other rank=2
SparseToDense T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 fed=default_value,output_shape,sparse_indices,sparse_values padded=first rank=1,2,3,4,5 validate_indices=false,true
Split T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=split_dim,value num_split=1,many padded=first,other rank=1,2,3,4,5,6,7,8
SplitV T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tlen=int32,int64 fed=size_splits,value num_split=1,many padded=first,other rank=1,2,3,4,5,6,7,8
SqrtGrad T=bfloat16 fed=dy,y padded=first,other rank=0,1,2,3,4
Square T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
SquaredDifference T=bfloat16,complex128,complex64,float16,float32,float64,int32,int64 fed=x,y padded=first,other rank=0,1,2,3,4,5,6,7,8
Squeeze T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input padded=first,other rank=1,2,3,4,5,6,7,8 squeeze_dims=0,1,many,negative,none
StatelessMultinomial T=float32 Tseed=int32 fed=logits,num_samples output_dtype=int64 rank=2
StatelessRandomGetKeyCounter,StatelessRandomGetKeyCounterAlg Tseed=int32,int64 fed=seed rank=1
StatelessRandomUniformFullInt T=int32,int64 Tseed=int32 dtype=int32,int64 fed=seed,shape rank=1,3,4,5
StatelessRandomUniformFullIntV2 Tshape=int32,int64 dtype=uint32 fed=counter,key,shape padded=first rank=1,3,4
StatelessRandomUniformInt T=int32,int64 Tseed=int32 dtype=int32,int64 fed=maxval,minval,seed,shape rank=1,2,3,4,5
StatelessRandomUniformIntV2 Tshape=int32,int64 dtype=int32,int64 fed=alg,counter,key,maxval,minval,shape padded=first rank=1,2,3,4,5
StatelessRandomUniformV2 Tshape=int32 dtype=float16 fed=counter,key rank=1
StridedSlice Index=int16,int32,int64 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 begin_mask=0,1,many ellipsis_mask=0,1,many end_mask=0,1,many fed=begin,end,input,strides new_axis_mask=0,1,many padded=first rank=1,2,3,4,5,6,7,8 shrink_axis_mask=0,1,many
StridedSliceGrad Index=int32,int64 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 begin_mask=0,1,many ellipsis_mask=0,1,many end_mask=0,1,many fed=begin,dy,end,shape,strides new_axis_mask=0,1,many padded=first,other rank=1,10,2,3,4,5,6,7,8,9 shrink_axis_mask=0,1,many
Svd T=float32,float64 compute_uv=false,true fed=input full_matrices=false,true padded=first rank=2,3,4,5
TensorScatterAdd,TensorScatterSub T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 bad_indices_policy=DEFAULT,ERROR,IGNORE,none fed=indices,tensor,updates padded=first,other rank=2,3,4,5,6,7
TensorScatterMax T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 bad_indices_policy=DEFAULT,ERROR,IGNORE,none fed=indices,tensor,updates padded=first,other rank=2,3,4,5,6,7
TensorScatterMin T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 bad_indices_policy=DEFAULT,ERROR,IGNORE,none fed=indices,tensor,updates padded=first,other rank=2,3,4,5,6,7,8
TensorScatterUpdate T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 bad_indices_policy=DEFAULT,ERROR,IGNORE,none fed=indices,tensor,updates padded=first,other rank=2,3,4,5,6,7
TensorStridedSliceUpdate Index=int32,int64 T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 begin_mask=0,1,many ellipsis_mask=0,1,many end_mask=0,1,many fed=begin,end,input,value new_axis_mask=0,1,many padded=other rank=1,2,3,4,8 shrink_axis_mask=0,1,many
Tile T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tmultiples=int32,int64 fed=input,multiples padded=first,other rank=1,2,3,4,5,6,7,8
ToBool T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input padded=first,other rank=0,1,2
TopKV2 T=float32,float64,int16,int32,int64,int8,uint32,uint64,uint8 Tk=int16,int32,int64 fed=input,k index_type=int32,int64 padded=first,other rank=1,2,3,4,5,6,7,8 sorted=false,true
Transpose T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tperm=int32,int64 fed=perm,x padded=first,other rank=1,2,3,4,5,6,7,8
TridiagonalMatMul T=float32,float64 fed=maindiag,rhs,subdiag,superdiag padded=first rank=2,3,4
TridiagonalSolve T=float32,float64 fed=diagonals,rhs padded=first partial_pivoting=false perturb_singular=false rank=2,3,4
Unique T=bool,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x out_idx=int32,int64 rank=1
UniqueV2 T=bfloat16,bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Taxis=int32,int64 fed=axis,x out_idx=int32,int64 padded=other rank=1,2,3
Unpack T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 axis=0,1,many,negative fed=value num=1,many padded=first,other rank=1,2,3,4,5,6,7,8
UnravelIndex Tidx=int32,int64 fed=dims,indices padded=first rank=1,2
UnsortedSegmentMax,UnsortedSegmentMin T=bfloat16,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 Tnumsegments=int32,int64 fed=data,num_segments,segment_ids padded=first,other rank=1,2,3,4,5,6,7
UnsortedSegmentProd T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 Tnumsegments=int32,int64 fed=data,num_segments,segment_ids padded=first,other rank=1,2,3,4,5,6,7
UnsortedSegmentSum T=bfloat16,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int16,int32,int64 Tnumsegments=int32,int64 fed=data,num_segments,segment_ids padded=first,other rank=1,2,3,4,5,6,7
Where T=bfloat16,bool,complex128,complex64,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input padded=first rank=2,3,4,5,6,7,8
ZerosLike T=bfloat16,bool,complex128,complex64,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x padded=first,other rank=0,1,2,3,4,5,6,7,8
Zeta T=float32,float64 fed=q,x rank=0,1,2,3,4,5,6,7,8
"""
