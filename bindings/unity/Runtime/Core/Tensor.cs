using System;
using System.Runtime.InteropServices;

namespace Tercel
{
    /// <summary>Numbered as in ONNX. Float16 elements are held as their bits, in ushort.</summary>
    public enum ElementType { Float32 = 1, UInt8, Int8, UInt16, Int16, Int32, Int64, Bool = 9, Float16, Float64, UInt32, UInt64 }

    /// <summary>A managed array in row-major order, with a shape. It is pinned only during a run.</summary>
    public sealed class Tensor
    {
        static readonly Type[] Types =
        {
            null, typeof(float), typeof(byte), typeof(sbyte), typeof(ushort), typeof(short), typeof(int), typeof(long),
            null, typeof(bool), typeof(ushort), typeof(double), typeof(uint), typeof(ulong),
        };

        public Array Data { get; }
        public ElementType Type { get; }
        public long[] Shape { get; }

        public Tensor(Array data, params long[] shape)
            : this((ElementType)Array.IndexOf(Types, data.GetType().GetElementType()), data, shape) { }

        public Tensor(ElementType type, Array data, params long[] shape)
        {
            if (data.GetType().GetElementType() != ManagedType(type)) throw new ArgumentException($"{data.GetType()} does not hold {type}");
            if (shape.Length > Native.MaxRank) throw new ArgumentException($"the rank is above {Native.MaxRank}");
            Data = data;
            Type = type;
            Shape = shape;
        }

        static Type ManagedType(ElementType type) =>
            (type > 0 && (int)type < Types.Length ? Types[(int)type] : null) ?? throw new NotSupportedException("no ONNX type and C# type match");

        internal static unsafe long[] ShapeOf(Native.Tensor* tensor)
        {
            var shape = new long[tensor->Rank];
            for (int axis = 0; axis < shape.Length; ++axis) shape[axis] = tensor->Shape[axis];
            return shape;
        }

        internal static unsafe Tensor CopyOf(Native.Tensor* source)
        {
            long[] shape = ShapeOf(source);
            long count = 1, bytes = (long)source->Bytes.ToUInt64();
            foreach (long size in shape) count *= size;
            var tensor = new Tensor(source->Type, Array.CreateInstance(ManagedType(source->Type), count), shape);
            GCHandle pin = GCHandle.Alloc(tensor.Data, GCHandleType.Pinned);
            Buffer.MemoryCopy((void*)source->Data, (void*)pin.AddrOfPinnedObject(), bytes, bytes);
            pin.Free();
            return tensor;
        }

        /// <summary>The caller frees the result.</summary>
        internal unsafe GCHandle Pin(Native.Tensor* tensor)
        {
            tensor->Bytes = (UIntPtr)(uint)Buffer.ByteLength(Data);
            tensor->Type = Type;
            tensor->Rank = Shape.Length;
            for (int axis = 0; axis < Shape.Length; ++axis) tensor->Shape[axis] = Shape[axis];
            GCHandle pin = GCHandle.Alloc(Data, GCHandleType.Pinned);
            tensor->Data = pin.AddrOfPinnedObject();
            return pin;
        }
    }
}
