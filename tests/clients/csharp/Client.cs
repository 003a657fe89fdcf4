// A program on Microsoft's C# client; programs.py describes the arguments.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using Microsoft.ML.OnnxRuntime;
using Microsoft.ML.OnnxRuntime.Tensors;

using var session = new InferenceSession(File.ReadAllBytes(args[0]));
string inputName = session.InputNames[0];
int[] shape = session.InputMetadata[inputName].Dimensions.Select(size => Math.Max(size, 1)).ToArray();
float[] data = MemoryMarshal.Cast<byte, float>(File.ReadAllBytes(args[1]).AsSpan()).ToArray();

var named = new[] { NamedOnnxValue.CreateFromTensor(inputName, new DenseTensor<float>(data, shape)) };
using var first = session.Run(named);
var firstTensor = (DenseTensor<float>)first[0].AsTensor<float>();
float[] result = new float[firstTensor.Length];
Report("NamedOnnxValue", () =>
{
    using var outputs = session.Run(named);
    ((DenseTensor<float>)outputs[0].AsTensor<float>()).Buffer.CopyTo(result);
});

using var options = new RunOptions();
using var input = OrtValue.CreateTensorValueFromMemory(data, Wide(shape));
using var output = OrtValue.CreateTensorValueFromMemory(result, Wide(firstTensor.Dimensions.ToArray()));
OrtValue[] inputValues = { input }, outputValues = { output };
Report("OrtValue", () => session.Run(options, session.InputNames, inputValues, session.OutputNames, outputValues));

long[] Wide(int[] sizes) => sizes.Select(size => (long)size).ToArray();

void Report(string way, Action call)
{
    var times = new List<double>();
    double seconds = double.Parse(args[3], CultureInfo.InvariantCulture);
    var clock = Stopwatch.StartNew();
    do
    {
        long start = Stopwatch.GetTimestamp();
        call();
        times.Add((Stopwatch.GetTimestamp() - start) * 1e9 / Stopwatch.Frequency);
    } while (clock.Elapsed.TotalSeconds < seconds);
    Console.WriteLine($"{way} {(long)times.Skip(times.Count / 2).Order().ElementAt(times.Count / 4)}");
    File.WriteAllBytes(Path.Combine(args[2], way), MemoryMarshal.AsBytes(result.AsSpan()).ToArray());
    Array.Clear(result);
}
