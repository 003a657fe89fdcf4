import ai.onnxruntime.*;
import java.nio.*;
import java.nio.file.*;
import java.util.*;

/** A program on Microsoft's Java client; programs.py describes the arguments. */
public class Client {
  public static void main(String[] arguments) throws Exception {
    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    try (OrtSession session = environment.createSession(arguments[0])) {
      NodeInfo info = session.getInputInfo().values().iterator().next();
      long[] shape = Arrays.stream(((TensorInfo) info.getInfo()).getShape()).map(n -> Math.max(n, 1)).toArray();
      byte[] bytes = Files.readAllBytes(Path.of(arguments[1]));
      FloatBuffer data = ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder()).asFloatBuffer();
      Map<String, OnnxTensor> inputs = Map.of(info.getName(), OnnxTensor.createTensor(environment, data, shape));

      List<Long> times = new ArrayList<>();
      long end = System.nanoTime() + (long) (Double.parseDouble(arguments[3]) * 1e9);
      do {
        long start = System.nanoTime();
        session.run(inputs).close();
        times.add(System.nanoTime() - start);
      } while (System.nanoTime() < end);
      Collections.sort(times.subList(times.size() / 2, times.size()));
      System.out.println("run " + times.get(times.size() * 3 / 4));

      try (OrtSession.Result result = session.run(inputs)) {
        Files.write(Path.of(arguments[2], "run"), ((OnnxTensor) result.get(0)).getByteBuffer().array());
      }
    }
  }
}
