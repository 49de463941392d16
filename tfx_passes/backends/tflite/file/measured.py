"""For each op, the forms that were shown to be right. See ``legality/forms.py``.

Written by ``python -m tests.search measure``.
"""

TABLE = """
Abs T=float16,float32,int16,int32 fed=x rank=0,1,2,3,4,5,6
Add,Greater,GreaterEqual,Less,LessEqual T=float16,float32,int16,int32,int64 fed=x,y rank=0,1,2,3,4,5,6
AddV2 T=float32,int16,int32,int64 fed=x,y rank=0,1,2,3,4,5,6
All,Any Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true rank=1,2,3,4,5,6
ArgMax,ArgMin T=bool,float32,int32,int8,uint8 Tidx=int32,int64 fed=dimension,input output_type=int32,int64 rank=1,2,3,4,5,6
Atan2 T=float32 fed=x,y rank=1
AvgPool T=float32 data_format=NHWC fed=value ksize=1,many padding=SAME,VALID rank=4 strides=1,many
BatchMatMul,BatchMatMulV2 T=float32 adj_x=false,true adj_y=false,true fed=x,y rank=2,3,4,5,6
BatchMatMulV3 Ta=float32 Tb=float32 Tout=float32 adj_x=false,true adj_y=false,true fed=x,y rank=2,3,4,5,6
BatchToSpaceND T=float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tblock_shape=int32,int64 Tcrops=int32,int64 fed=block_shape,crops,input rank=3,4
BiasAdd T=float16,float32,int16,int32,int64 data_format=NHWC fed=bias,value rank=2,3,4,5,6
Bitcast T=float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=input rank=0,1,2,3,4,5,6 type=float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8
BitwiseXor,RightShift T=int16,int32,int8,uint16,uint32,uint8 fed=x,y rank=0,1,2,3,4,5,6
BroadcastArgs T=int32,int64 fed=s0,s1 rank=1
BroadcastTo T=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tidx=int32,int64 fed=input,shape rank=1,2,3,4,5,6
Bucketize T=float32,float64,int32,int64 fed=input rank=0,1,2,3,4,5,6
Cast DstT=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint8 SrcT=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint8 Truncate=false,true fed=x rank=0,1,2,3,4,5,6
Ceil,Floor,IsNan,Reciprocal,Round,Tanh T=float16,float32 fed=x rank=0,1,2,3,4,5,6
ComplexAbs T=complex64 Tout=float32 fed=x rank=0,1,2,3,4,5,6
ConcatV2 N=many T=bool,float16,float32,int16,int32,int64,int8,uint32,uint8 Tidx=int32,int64 fed=values rank=1,2,3,4,5,6
Conv2D,DepthwiseConv2dNative T=float16,float32 data_format=NHWC dilations=1,many explicit_paddings=0,1,many,none fed=filter,input padding=EXPLICIT,SAME,VALID rank=4 strides=1,many
Conv2DBackpropInput T=float32 data_format=NHWC dilations=1 explicit_paddings=none fed=filter,input_sizes,out_backprop padding=SAME,VALID rank=4 strides=1,many
Conv3D T=float32 data_format=NDHWC dilations=1,many fed=filter,input padding=SAME,VALID rank=5 strides=1,many
Cos,Sin T=float32 fed=x rank=7
Cumsum T=float32,int32,int64 Tidx=int32 exclusive=false,true fed=axis,x rank=1,2,3,4,5,6 reverse=false,true
DepthToSpace T=float16,float32,int32,int64,int8,uint8 block_size=many data_format=NHWC fed=input rank=4
Div T=float16,float32,int32 fed=x,y rank=0,1,2,3,4,5,6
Elu,Relu,Relu6,Softsign T=float16,float32 fed=features rank=0,1,2,3,4,5,6
Equal T=bool,float16,float32,int16,int32,int64,string fed=x,y incompatible_shape_error=true rank=0,1,2,3,4,5,6
Exp,Log,Rint,Rsqrt,Sigmoid,Sqrt T=float32 fed=x rank=0,1,2,3,4,5,6
ExpandDims T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tdim=int32,int64 fed=dim,input rank=1,2,3,4,5,6,7,8,9
Fill T=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=dims,value index_type=int32,int64 rank=1,2,3,4,5,6
FloorDiv T=int16,int32,int8 fed=x,y rank=0,1,2,3,4,5,6
FloorMod T=float32,int16,int32,int64,int8 fed=x,y rank=0,1,2,3,4,5,6
GatherNd Tindices=int16,int32,int64 Tparams=bool,float16,float32,int16,int32,int64,int8,string,uint8 bad_indices_policy=DEFAULT,ERROR,none fed=indices,params rank=1,2,3,4,5,6
GatherV2 Taxis=int32,int64 Tindices=int16,int32,int64 Tparams=bool,float16,float32,int16,int32,int64,int8,string,uint8 batch_dims=0,1,many,negative fed=indices,params rank=1,2,3,4,5,6,7,8
Imag,Real T=complex64 Tout=float32 fed=input rank=0,1,2,3,4,5,6
LRN T=float32 alpha=positive beta=positive bias=positive depth_radius=0,1,many fed=input rank=4
LeakyRelu T=float32 alpha=0,negative,positive fed=features rank=0,1,2,3,4,5,6
LogSoftmax T=float32 fed=logits rank=1,2,3,4,5,6
LogicalAnd,LogicalOr fed=x,y rank=0,1,2,3,4,5,6
LogicalNot fed=x rank=0,1,2,3,4,5,6
MatMul T=float32 fed=a,b rank=2 transpose_a=false,true transpose_b=false,true
Max,Min,Prod T=float32,int16,int32,int64,int8,uint8 Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true rank=1,2,3,4,5,6
MaxPool T=float32,int16,int8,uint8 data_format=NHWC explicit_paddings=none fed=input ksize=1,many padding=SAME,VALID rank=4 strides=1,many
Maximum,Minimum T=float32,int16,int32,int64,int8,uint8 fed=x,y rank=0,1,2,3,4,5,6
Mean,Sum T=float32,int32,int64 Tidx=int32,int64 fed=input,reduction_indices keep_dims=false,true rank=1,2,3,4,5,6
MirrorPad T=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tpaddings=int32,int64 fed=input,paddings mode=REFLECT,SYMMETRIC rank=2,3,4,5
Mul T=float16,float32,int16,int32,int64,uint32 fed=x,y rank=0,1,2,3,4,5,6
Neg T=float16,float32,int16,int32,int64,int8 fed=x rank=0,1,2,3,4,5,6
NonMaxSuppressionV4 T=float32 T_threshold=float32 fed=boxes,iou_threshold,max_output_size,scores pad_to_max_output_size=true rank=2
NotEqual T=bool,float32,int32,int64,string fed=x,y incompatible_shape_error=true rank=0,1,2,3,4,5,6
OneHot T=bool,float32,int32,int64,int8,uint8 TI=int32,int64 axis=0,1,many,negative fed=depth,indices,off_value,on_value rank=1,2,3,4,5,6
OnesLike,ZerosLike T=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=x rank=0,1,2,3,4,5,6
Pack N=1,many T=float32,int16,int32,int64,int8,uint32,uint8 axis=0,1,many,negative fed=values rank=1,2,3,4,5,6
Pad T=bool,float16,float32,int16,int32,int64,int8,uint8 Tpaddings=int32,int64 fed=input,paddings rank=2,3,4,5
PadV2 T=bool,float16,float32,int16,int32,int64,int8,uint8 Tpaddings=int32,int64 fed=constant_values,input,paddings rank=2,3,4,5
Pow T=float32 fed=x,y rank=0,1,2,3,4,5,6
RFFT Tcomplex=complex64 Treal=float32 fed=input rank=1,2,3,4
RFFT2D Tcomplex=complex64 Treal=float32 fed=input rank=2,3,4,5
Range Tidx=float32,int32,int64 fed=delta,limit,start rank=1
RealDiv T=float16,float32 fed=x,y rank=0,1,2,3,4,5,6
Reshape T=bool,complex64,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tshape=int32,int64 fed=shape,tensor rank=1,2,3,4,5,6,7,8
ResizeBilinear T=float32 align_corners=false,true fed=images,size rank=4
ResizeNearestNeighbor T=float16,float32,int16,int32,int8,uint16,uint8 align_corners=false,true fed=images,size half_pixel_centers=false,true rank=4
ReverseSequence T=float32,int16,int32,int64,uint8 Tlen=int32,int64 batch_dim=0,1,many fed=input,seq_lengths rank=2,3,4,5 seq_dim=0,1,many
ReverseV2 T=bool,float16,float32,int16,int32,int64,int8,uint8 Tidx=int32,int64 fed=axis,tensor rank=1,2,3,4,5,6
ScatterNd T=bool,float32,int32,int64,int8,uint8 Tindices=int32 bad_indices_policy=DEFAULT,ERROR,none fed=indices,shape,updates rank=2,3,4,5,6
Select T=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=condition,e,t rank=0,1,2,3,4,5,6
SelectV2 T=bool,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 fed=condition,e,t rank=0,1,2,3,4,5,6
Shape T=bool,complex64,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=input out_type=int32,int64 rank=1,2,3,4,5,6,7,8
Sign T=float32,float64,int32 fed=x rank=0,1,2,3,4,5,6
Size T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=input out_type=int32,int64 rank=1,2,3,4,5,6
Slice Index=int32 T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=begin,input,size rank=1,2,3,4,5,6
Softmax T=float16,float32 fed=logits rank=1,2,3,4,5,6
SpaceToBatchND T=float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tblock_shape=int32,int64 Tpaddings=int32,int64 fed=block_shape,input,paddings rank=3,4
SpaceToDepth T=float32,int32,int64,int8,uint8 block_size=many data_format=NHWC fed=input rank=4
Split T=float32,int16,int32,int64,int8,uint8 fed=split_dim,value num_split=1,many rank=1,2,3,4,5,6
SplitV T=float32,int16,int32,int64,int8,uint8 Tlen=int32,int64 fed=size_splits,split_dim,value num_split=1,many rank=1,2,3,4,5,6
Square T=float16,float32,int16,int32,int64,uint32 fed=x rank=0,1,2,3,4,5,6
SquaredDifference T=float32,int32 fed=x,y rank=0,1,2,3,4,5,6
Squeeze T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=input rank=1,2,3,4,5,6,7,8 squeeze_dims=0,1,many,negative,none
StopGradient T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 fed=input rank=0,1,2,3,4,5,6
StridedSlice Index=int32 T=bool,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 begin_mask=0,1,many ellipsis_mask=0,1,many end_mask=0,1,many fed=begin,end,input,strides new_axis_mask=0 rank=1,2,3,4,5,6 shrink_axis_mask=0,1,many
Sub T=float16,float32,int32,int64 fed=x,y rank=0,1,2,3,4,5,6
Tile T=bool,float16,float32,float64,int16,int32,int64,int8,string,uint16,uint32,uint64,uint8 Tmultiples=int32,int64 fed=input,multiples rank=1,2,3,4,5,6
TopKV2 T=float32,int16,int32,int64,int8,uint8 Tk=int16,int32 fed=input,k index_type=int16,int32 rank=1,2,3,4,5,6 sorted=false,true
Transpose T=bool,float16,float32,float64,int16,int32,int64,int8,uint16,uint32,uint64,uint8 Tperm=int32,int64 fed=perm,x rank=1,2,3,4,5,6,7,8
TruncateDiv T=int32 fed=x,y rank=0,1,2,3,4,5,6
Unique T=float32,int16,int32,int64,int8,uint8 fed=x out_idx=int32,int64 rank=1
Unpack T=bool,float16,float32,int16,int32,int8,uint8 axis=0,1,many,negative fed=value num=1,many rank=1,2,3,4,5,6
UnsortedSegmentMax,UnsortedSegmentMin,UnsortedSegmentProd,UnsortedSegmentSum T=float32,int32 Tindices=int32 Tnumsegments=int32 fed=data,num_segments,segment_ids rank=1,2,3,4,5,6
Where T=bool,float32,int32,int64,int8,uint32,uint8 fed=input rank=2,3,4,5,6
"""
