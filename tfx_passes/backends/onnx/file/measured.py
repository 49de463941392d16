"""For each op, the forms that were shown to be right. See ``legality/forms.py``.

Written by ``python -m tests.search measure``.
"""

TABLE = """
Abs,Neg T=float16,float32,float64,int16,int32,int64,int8 fed=x rank=0,1,2,3,4,5,6,7,8
Acos,Acosh,Asin,Asinh,Atan,Atanh,Cosh,Erf,Log,Sinh,Tan T=float16,float32 fed=x rank=0,1,2,3,4,5,6,7,8
Add T=float16,float32,float64,int16,int32,int64,int8,uint8 fed=x,y rank=0,1,2,3,4,5,6,7,8
AddV2,Div,FloorMod,Greater,GreaterEqual,Less,LessEqual,Mul,Sub T=float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x,y rank=0,1,2,3,4,5,6,7,8
All,Any Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true rank=1,2,3,4,5,6,7,8
ArgMax T=float16,float32,float64,int32,int64,int8,uint8 Tidx=int32,int64 fed=input output_type=int16,int32,int64,uint16 rank=1,2,3,4,5,6,7
ArgMin T=float16,float32,float64,int32,int64,int8,uint8 Tidx=int32,int64 fed=input output_type=int32,int64 rank=1,2,3,4,5,6,7
AsString T=int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input fill=none precision=negative rank=0,1,2,3,4,5,6,7,8 scientific=false shortest=false width=negative
AvgPool T=float16,float32 data_format=NHWC fed=value ksize=1,many padding=SAME,VALID rank=4 strides=1,many
AvgPool3D T=float32 data_format=NDHWC fed=input ksize=many padding=SAME,VALID rank=5 strides=1,many
BatchMatMul,BatchMatMulV2 T=float16,float32,float64,int32,int64 adj_x=false,true adj_y=false,true fed=x,y rank=2,3,4,5,6,7,8
BatchMatMulV3 Ta=float32 Tb=float32 Tout=float32 adj_x=false,true adj_y=false,true fed=x,y rank=2,3,4,5,6,7,8
BiasAdd T=float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 data_format=NHWC fed=bias,value rank=2,3,4,5,6,7,8
BitwiseAnd,BitwiseOr,BitwiseXor,TruncateDiv T=int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x,y rank=0,1,2,3,4,5,6,7,8
BroadcastTo T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=input,shape rank=1,2,3,4,5,6,7,8
Cast DstT=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 SrcT=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Truncate=false,true fed=x rank=0,1,2,3,4,5,6,7,8
Ceil,Cos,Exp,Floor,IsNan,Reciprocal,Round,Rsqrt,Sigmoid,Sin,Sqrt,Tanh T=float16,float32,float64 fed=x rank=0,1,2,3,4,5,6,7,8
ConcatV2 N=many T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=values rank=1,2,3,4,5,6,7,8
Conv2D,DepthwiseConv2dNative T=float16,float32 data_format=NHWC dilations=1,many explicit_paddings=0,1,many,none fed=filter,input padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
Conv2DBackpropInput T=float16,float32 data_format=NHWC dilations=1,many explicit_paddings=none fed=filter,input_sizes,out_backprop padding=VALID rank=4 strides=1,many
Conv3D T=float16,float32 data_format=NDHWC dilations=1,many fed=filter,input padding=SAME,VALID rank=5 strides=1,many
Conv3DBackpropInputV2 T=float16,float32 Tshape=int32,int64 data_format=NDHWC dilations=1,many fed=filter,input_sizes,out_backprop padding=VALID rank=5 strides=1,many
Cumsum T=float16,float32,float64,int32,int64 Tidx=int32,int64 exclusive=false,true fed=axis,x rank=1,2,3,4,5,6,7,8 reverse=false,true
DepthToSpace,SpaceToDepth T=float16,float32,float64,int8,uint8 block_size=many data_format=NHWC fed=input rank=4
Elu,Selu,Softplus,Softsign T=float16,float32 fed=features rank=0,1,2,3,4,5,6,7,8
Equal T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=x,y incompatible_shape_error=true rank=0,1,2,3,4,5,6,7,8
ExpandDims T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tdim=int32,int64 fed=dim,input rank=1,2,3,4,5,6,7,8,9
Fill T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=dims,value index_type=int32,int64 rank=1,2,3,4,5,6,7,8
FloorDiv T=uint16,uint32,uint64,uint8 fed=x,y rank=0,1,2,3,4,5,6,7,8
GatherNd Tindices=int16,int32,int64 Tparams=bool,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 bad_indices_policy=DEFAULT,ERROR,none fed=indices,params rank=1,2,3,4,5,6,8
GatherV2 Taxis=int32,int64 Tindices=int32,int64 Tparams=bool,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 batch_dims=0 fed=indices,params rank=1,2,3,4,5,6,7,8
Invert T=int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x rank=0,1,2,3,4,5,6,7,8
IsInf,Rint T=float32,float64 fed=x rank=0,1,2,3,4,5,6,7,8
LRN T=float16,float32 alpha=positive beta=positive bias=positive depth_radius=0,1,many fed=input rank=4
LeakyRelu T=float16,float32 alpha=0,negative,positive fed=features rank=0,1,2,3,4,5,6,7,8
LogSoftmax T=float16,float32 fed=logits rank=1,2,3,4,5,6,7,8
LogicalAnd,LogicalOr fed=x,y rank=0,1,2,3,4,5,6,7,8
LogicalNot fed=x rank=0,1,2,3,4,5,6,7,8
MatMul T=float16,float32,float64,int32,int64 fed=a,b rank=2 transpose_a=false,true transpose_b=false,true
Max,Min T=float32,float64,int32,int64,int8,uint8 Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true rank=1,2,3,4,5,6,7,8
MaxPool T=float32,float64,int8,uint8 data_format=NHWC explicit_paddings=0,1,many,none fed=input ksize=1,many padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
MaxPool3D T=float32 data_format=NDHWC fed=input ksize=1,many padding=VALID rank=5 strides=1,many
Maximum,Minimum T=float16,float32,float64,int32,int64,int8,uint32,uint64,uint8 fed=x,y rank=0,1,2,3,4,5,6,7,8
Mean,Prod,Sum T=float16,float32,float64 Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true rank=1,2,3,4,5,6,7,8
NonMaxSuppressionV4 T=float32 T_threshold=float32 fed=boxes,iou_threshold,max_output_size,score_threshold,scores pad_to_max_output_size=false,true rank=2
NotEqual T=bool,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=x,y incompatible_shape_error=true rank=0,1,2,3,4,5,6,7,8
OnesLike T=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x rank=0,1,2,3,4,5,6,7,8
Pack N=1,many T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 axis=0,1,many,negative fed=values rank=1,2,3,4,5,6,7,8,9
Pad T=bool,float16,float32,float64,int32,int64,int8,uint8 Tpaddings=int32,int64 fed=input,paddings rank=2,3,4,5,6
PadV2 T=bool,float16,float32,float64,int32,int64,int8,uint32,uint64,uint8 Tpaddings=int32,int64 fed=constant_values,input,paddings rank=2,3,4,5,6
Pow,RealDiv T=float16,float32,float64 fed=x,y rank=0,1,2,3,4,5,6,7,8
Range Tidx=float64,int32,int64 fed=delta,limit,start rank=1
Relu T=float16,float32,float64,int32,int8 fed=features rank=0,1,2,3,4,5,6,7,8
Relu6 T=float16,float32,float64,int32,int64,int8,uint32,uint64,uint8 fed=features rank=0,1,2,3,4,5,6,7,8
Reshape T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tshape=int32,int64 fed=shape,tensor rank=1,2,3,4,5,6,7,8
ReverseV2 T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=tensor rank=1,2,3,4,5,6,7,8
Select,SelectV2 T=float16,float32,float64,int32,int64,int8,string,uint32,uint8 fed=condition,e,t rank=0,1,2,3,4,5,6,7,8
Shape,Size T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=input out_type=int32,int64 rank=1,2,3,4,5,6,7,8
Sign T=float32,float64,int16,int32,int64,int8 fed=x rank=0,1,2,3,4,5,6,7,8
Slice Index=int32,int64 T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=begin,input,size rank=1,2,3,4,5,6,7,8
Softmax T=float16,float32,float64 fed=logits rank=1,2,3,4,5,6,7,8
Split T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=value num_split=1,many rank=1,2,3,4,5,6,7,8
Square T=float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x rank=0,1,2,3,4,5,6,7,8
SquaredDifference T=float16,float32,float64,int32,int64 fed=x,y rank=0,1,2,3,4,5,6,7,8
Squeeze T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=input rank=1,2,3,4,5,6,7,8 squeeze_dims=0,1,many,negative,none
StopGradient T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=input rank=0,1,2,3,4,5,6,7,8
StridedSlice Index=int16,int32,int64 T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 begin_mask=0,1,many ellipsis_mask=0,1,many end_mask=0,1,many fed=begin,end,input new_axis_mask=0 rank=1,2,3,4,5,6,7,8 shrink_axis_mask=0,1,many
StringToNumber fed=string_tensor out_type=float32,float64,int32,int64,uint32,uint64 rank=0,1,2,3,4,5,6,7,8
TensorScatterUpdate T=bool,float16,float32,float64,int32,int64,uint16,uint32,uint64,uint8 Tindices=int32,int64 bad_indices_policy=DEFAULT,ERROR,none fed=indices,tensor,updates rank=2,3,4,5,6,7
Tile T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tmultiples=int32,int64 fed=input,multiples rank=1,2,3,4,5,6,7,8
TopKV2 T=float16,float32,float64,int16,int32,int64,int8,uint8 Tk=int16,int32,int64 fed=input,k index_type=int16,int32,int64 rank=1,2,3,4,5,6,7,8 sorted=false,true
Transpose T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tperm=int32,int64 fed=x rank=1,2,3,4,5,6,7,8
Unique T=float16,float32,float64,int64,int8,string fed=x out_idx=int32,int64 rank=1
UnsortedSegmentMax,UnsortedSegmentMin T=float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 Tnumsegments=int32,int64 fed=data,num_segments,segment_ids rank=1,2,3,4,5,6,7
UnsortedSegmentProd T=float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int32,int64 Tnumsegments=int32,int64 fed=data,num_segments,segment_ids rank=1,2,3,4,5,6,7
UnsortedSegmentSum T=float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tindices=int16,int32,int64 Tnumsegments=int32,int64 fed=data,num_segments,segment_ids rank=1,2,3,4,5,6,7
Where T=bool,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input rank=2,3,4,5,6,7,8
ZerosLike T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=x rank=0,1,2,3,4,5,6,7,8
"""
