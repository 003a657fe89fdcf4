import ai.onnxruntime.*;
import java.nio.file.*;
import java.util.*;

/** Scores rows of "word,number,..." with a classifier, and prints each label and its probabilities. */
public class Pipeline {
  public static void main(String[] arguments) throws Exception {
    List<String> rows = Files.readAllLines(Path.of(arguments[1]));
    String[][] words = new String[rows.size()][];
    float[][] numbers = new float[rows.size()][];
    for (int row = 0; row < rows.size(); ++row) {
      String[] cells = rows.get(row).split(",");
      words[row] = new String[] {cells[0]};
      numbers[row] = new float[cells.length - 1];
      for (int i = 1; i < cells.length; ++i) numbers[row][i - 1] = Float.parseFloat(cells[i]);
    }

    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    try (OrtSession session = environment.createSession(arguments[0]);
        OnnxTensor word = OnnxTensor.createTensor(environment, words);
        OnnxTensor number = OnnxTensor.createTensor(environment, numbers);
        OrtSession.Result result = session.run(Map.of("word", word, "numbers", number))) {
      System.out.println(session.getInputInfo() + " " + session.getOutputInfo());
      String[] labels = (String[]) result.get(0).getValue();
      List<? extends OnnxValue> maps = ((OnnxSequence) result.get(1)).getValue();
      for (int row = 0; row < labels.length; ++row) {
        StringBuilder line = new StringBuilder(labels[row]);
        new TreeMap<>(((OnnxMap) maps.get(row)).getValue()).forEach((key, p) -> line.append(" " + key + "=" + p));
        System.out.println(line);
      }
    }
  }
}
